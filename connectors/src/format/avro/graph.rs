//! An Avro schema, parsed. Its types refer to each other by index, as a record may hold itself.

use arrow::datatypes::TimeUnit;
use hashbrown::HashMap;
use serde_json::Value;

/// The position of a type in its graph.
pub(super) type TypeId = usize;

#[derive(Debug, Default)]
pub(super) struct SchemaGraph {
    types: Vec<Type>,
    /// The named types, by their full names.
    named: HashMap<String, TypeId>,
    /// The schema that was added last.
    pub(super) root: TypeId,
}

#[derive(Debug, Clone)]
pub(super) enum Type {
    Null,
    Boolean,
    /// An `int` or a `long`.
    Integer {
        is_long: bool,
        logical_type: LogicalType,
    },
    Float,
    Double,
    String,
    /// `bytes`, or a `fixed` of some size.
    Bytes {
        size: Option<usize>,
        logical_type: LogicalType,
    },
    Enum(Vec<String>),
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    Record(Vec<Member>),
}

/// A `logicalType`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum LogicalType {
    None,
    Date,
    Time(TimeUnit),
    Timestamp(TimeUnit),
    Decimal { precision: u32, scale: u32 },
    Uuid,
}

/// A field of a record.
#[derive(Debug, Clone)]
pub(super) struct Member {
    pub(super) name: String,
    pub(super) aliases: Vec<String>,
    pub(super) ty: TypeId,
    pub(super) default: Option<Value>,
}

impl SchemaGraph {
    /// Adds a schema, which may use the names of earlier ones. The error says what is wrong with it.
    pub(super) fn add(&mut self, json: &str) -> Result<(), String> {
        let schema = serde_json::from_str(json).map_err(|cause| format!("it is not JSON: {cause}"))?;
        self.root = self.parse(&schema, "")?;
        Ok(())
    }

    pub(super) fn get(&self, id: TypeId) -> &Type {
        &self.types[id]
    }

    /// The fields of the record that a type is, or has as a branch.
    pub(super) fn members(&self, id: TypeId) -> &[Member] {
        match self.get(id) {
            Type::Record(members) => members,
            Type::Union(branches) => {
                branches.iter().map(|id| self.members(*id)).find(|found| !found.is_empty()).unwrap_or(&[])
            }
            _ => &[],
        }
    }

    /// If `id` is a union, its branch that has the name of the type `written` of `writer`. Otherwise, or if no branch has,
    /// it is `id` itself. As the specification says, the namespace may differ, but a branch in the same one comes first.
    pub(super) fn counterpart(&self, id: TypeId, writer: &Self, written: TypeId) -> TypeId {
        let (Type::Union(branches), Some(wanted)) = (self.get(id), writer.full_name(written)) else {
            return id;
        };
        let find = |is_match: &dyn Fn(&str) -> bool| {
            branches.iter().copied().find(|branch| self.full_name(*branch).is_some_and(is_match))
        };
        find(&|name| name == wanted)
            .or_else(|| find(&|name| name.rsplit('.').next() == wanted.rsplit('.').next()))
            .unwrap_or(id)
    }

    /// The name of a record, an enum or a `fixed`, with its namespace.
    fn full_name(&self, id: TypeId) -> Option<&str> {
        self.named.iter().find(|(_, named)| **named == id).map(|(full_name, _)| full_name.as_str())
    }

    /// The elements or values of the array or map that a type is, or has as a branch.
    pub(super) fn items(&self, id: TypeId) -> Option<TypeId> {
        match self.get(id) {
            Type::Array(items) | Type::Map(items) => Some(*items),
            Type::Union(branches) => branches.iter().find_map(|id| self.items(*id)),
            _ => None,
        }
    }

    /// A type as messages call it.
    pub(super) fn describe(&self, id: TypeId) -> String {
        let name = match self.get(id) {
            Type::Null => "null",
            Type::Boolean => "boolean",
            Type::Integer { logical_type: LogicalType::Date, .. } => "date",
            Type::Integer { logical_type: LogicalType::Time(_), .. } => "time",
            Type::Integer { logical_type: LogicalType::Timestamp(_), .. } => "timestamp",
            Type::Integer { is_long: false, .. } => "int",
            Type::Integer { .. } => "long",
            Type::Float => "float",
            Type::Double => "double",
            Type::String => "string",
            Type::Bytes { logical_type: LogicalType::Decimal { scale, .. }, .. } => {
                return format!("decimal of scale {scale}");
            }
            Type::Bytes { size: None, .. } => "bytes",
            Type::Bytes { .. } => "fixed",
            Type::Enum(_) => "enum",
            Type::Array(_) => "array",
            Type::Map(_) => "map",
            Type::Union(branches) => {
                return branches.iter().map(|id| self.describe(*id)).collect::<Vec<_>>().join(" or ");
            }
            Type::Record(_) => "record",
        };
        name.to_owned()
    }

    /// Recursion is bounded by the JSON parser's own limit.
    fn parse(&mut self, schema: &Value, namespace: &str) -> Result<TypeId, String> {
        let name = match schema {
            Value::String(name) => name,
            Value::Array(branches) => {
                let branches: Vec<_> =
                    branches.iter().map(|branch| self.parse(branch, namespace)).collect::<Result<_, _>>()?;
                if branches.iter().any(|id| matches!(self.get(*id), Type::Union(_))) {
                    return Err("a union holds a union".to_owned());
                }
                return Ok(self.push(Type::Union(branches)));
            }
            _ => match &schema["type"] {
                Value::String(name) => name,
                Value::Null => return Err("a type is missing".to_owned()),
                inner => return self.parse(inner, namespace),
            },
        };
        let logical_type = logical_type(schema);
        let ty = match name.as_str() {
            "null" => Type::Null,
            "boolean" => Type::Boolean,
            "int" | "long" => Type::Integer { is_long: name == "long", logical_type },
            "float" => Type::Float,
            "double" => Type::Double,
            "string" => Type::String,
            "bytes" => Type::Bytes { size: None, logical_type },
            "array" => Type::Array(self.parse(&schema["items"], namespace)?),
            "map" => Type::Map(self.parse(&schema["values"], namespace)?),
            "record" | "error" | "enum" | "fixed" if schema.is_object() => {
                return self.define(name, schema, namespace);
            }
            _ => {
                let found = self.named.get(&format!("{namespace}.{name}")).or_else(|| self.named.get(name));
                return found.copied().ok_or_else(|| format!("the type `{name}` is not defined"));
            }
        };
        Ok(self.push(ty))
    }

    fn define(&mut self, kind: &str, schema: &Value, namespace: &str) -> Result<TypeId, String> {
        let name = schema["name"].as_str().ok_or_else(|| format!("a {kind} has no name"))?;
        let (namespace, name) =
            name.rsplit_once('.').unwrap_or((schema["namespace"].as_str().unwrap_or(namespace), name));
        let id = self.push(Type::Record(Vec::new()));
        self.named.insert(format!("{namespace}.{name}").trim_start_matches('.').to_owned(), id);
        let lacks = |what: &str| format!("the {kind} `{name}` has no valid `{what}`");
        self.types[id] = match kind {
            "enum" => Type::Enum(strings(&schema["symbols"])),
            "fixed" => {
                let size = schema["size"].as_u64().and_then(|size| usize::try_from(size).ok());
                Type::Bytes {
                    size: Some(size.ok_or_else(|| lacks("size"))?),
                    logical_type: logical_type(schema),
                }
            }
            _ => {
                let member = |field: &Value| {
                    Ok(Member {
                        name: field["name"].as_str().ok_or_else(|| lacks("fields"))?.to_owned(),
                        aliases: strings(&field["aliases"]),
                        ty: self.parse(&field["type"], namespace)?,
                        default: field.get("default").cloned(),
                    })
                };
                let fields = schema["fields"].as_array().ok_or_else(|| lacks("fields"))?;
                Type::Record(fields.iter().map(member).collect::<Result<_, String>>()?)
            }
        };
        Ok(id)
    }

    fn push(&mut self, ty: Type) -> TypeId {
        self.types.push(ty);
        self.types.len() - 1
    }
}

fn strings(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect()
}

/// The `logicalType` of a schema. An unknown one is ignored, as the specification says. Debezium gives its dates and times none,
/// but a `connect.name`.
fn logical_type(schema: &Value) -> LogicalType {
    let name = schema["logicalType"].as_str().or(schema["connect.name"].as_str()).unwrap_or_default();
    let number = |key: &str| schema[key].as_u64().unwrap_or(0).min(1000) as u32;
    match name.strip_prefix("local-").unwrap_or(name) {
        "date" | "io.debezium.time.Date" => LogicalType::Date,
        "time-millis" | "io.debezium.time.Time" => LogicalType::Time(TimeUnit::Millisecond),
        "time-micros" | "io.debezium.time.MicroTime" => LogicalType::Time(TimeUnit::Microsecond),
        "io.debezium.time.NanoTime" => LogicalType::Time(TimeUnit::Nanosecond),
        "timestamp-millis" | "io.debezium.time.Timestamp" => LogicalType::Timestamp(TimeUnit::Millisecond),
        "timestamp-micros" | "io.debezium.time.MicroTimestamp" => {
            LogicalType::Timestamp(TimeUnit::Microsecond)
        }
        "timestamp-nanos" | "io.debezium.time.NanoTimestamp" => LogicalType::Timestamp(TimeUnit::Nanosecond),
        "decimal" => LogicalType::Decimal { precision: number("precision"), scale: number("scale") },
        "uuid" => LogicalType::Uuid,
        _ => LogicalType::None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_branch_of_a_union_in_the_writers_namespace_comes_first() {
        let record =
            |space: &str| json!({ "type": "record", "name": "Order", "namespace": space, "fields": [] });
        let graph = |schema: Value| {
            let mut graph = SchemaGraph::default();
            graph.add(&schema.to_string()).unwrap();
            graph
        };
        let reader = graph(json!([record("v1"), record("v2")]));
        for (written, read) in [("v2", "v2.Order"), ("v1", "v1.Order"), ("v3", "v1.Order")] {
            let writer = graph(record(written));
            assert_eq!(reader.full_name(reader.counterpart(reader.root, &writer, writer.root)), Some(read));
        }
    }
}
