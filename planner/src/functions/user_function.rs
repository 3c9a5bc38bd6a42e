//! Any of a user's functions, as a catalog holds it.

use std::sync::Arc;

use datafusion_expr::{AggregateUDF, ScalarUDF};
use tamias_runtime::Error;
use tamias_runtime::catalog::CatalogFunction;

use super::hosted::HostedFunction;
use super::{AggregateFunction, ScalarFunction, TableFunction};

/// What can be registered under a name. Each kind of function, and DataFusion's own, converts into it.
#[derive(Debug, Clone)]
pub struct UserFunction {
    pub(crate) kind: Kind,
    /// If it is from `CREATE FUNCTION`, the statement that declares that.
    pub(crate) declaration: Option<Arc<str>>,
}

impl UserFunction {
    pub(crate) fn hosted(function: HostedFunction) -> Self {
        Self { kind: Kind::Hosted(function), declaration: None }
    }

    pub(crate) fn unavailable(error: Error) -> Self {
        Self { kind: Kind::Unavailable(error), declaration: None }
    }
}

#[derive(Debug, Clone)]
pub(crate) enum Kind {
    Scalar(ScalarFunction),
    Aggregate(AggregateFunction),
    /// A Java or Python function that no statement has called yet.
    Unloaded(CatalogFunction),
    Hosted(HostedFunction),
    /// Its catalog has failed, or its class cannot be loaded. Any call fails with this.
    Unavailable(Error),
}

macro_rules! conversions {
    ($($from:ty => |$function:ident| $kind:expr;)*) => {$(
        impl From<$from> for UserFunction {
            fn from($function: $from) -> Self {
                Self { kind: $kind, declaration: None }
            }
        }
    )*};
}

conversions! {
    ScalarFunction => |function| Kind::Scalar(function);
    TableFunction => |function| Kind::Scalar(function.0);
    AggregateFunction => |function| Kind::Aggregate(function);
    ScalarUDF => |function| Kind::Scalar(function.into());
    Arc<ScalarUDF> => |function| Kind::Scalar(function.into());
    AggregateUDF => |function| Kind::Aggregate(function.into());
    Arc<AggregateUDF> => |function| Kind::Aggregate(function.into());
}
