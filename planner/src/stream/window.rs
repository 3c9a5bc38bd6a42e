//! Lowering of the windowing table functions.

use std::time::Duration;

use arrow::datatypes::DataType;
use datafusion_expr::UserDefinedLogicalNodeCore;
use tamias_runtime::Result;
use tamias_runtime::operators::{OperatorSpec, WindowAssignSpec, WindowShape, WindowTime};
use tamias_runtime::time::TimeZone;

use super::properties::{Role, TimeAttribute, Window};
use super::{Draft, Stream, StreamPlan, batch_schema, position};
use crate::logical::{StreamNode, column};

impl StreamPlan<'_> {
    pub(super) fn window(
        &mut self,
        node: &StreamNode,
        time: &str,
        shape: WindowShape,
        offset: i64,
    ) -> Result<Stream> {
        let input = self.lower(&node.inputs[0])?;
        let time_column = position(node.inputs[0].schema(), &column(time))?;
        let is_local = matches!(input.schema.field(time_column).data_type(), DataType::Timestamp(_, Some(_)));
        let zone = if is_local { self.env.settings.time_zone } else { TimeZone::UTC };
        let is_processing_time =
            input.properties.time_attribute(time_column) == Some(TimeAttribute::Proctime);
        let window = Window { time: WindowTime { is_processing_time, zone }, shape, offset };

        let mut properties = input.properties.clone();
        properties
            .roles
            .extend([Role::WindowStart(window), Role::WindowEnd(window), Role::WindowTime(window)].map(Some));
        if !matches!(shape, WindowShape::Tumble { .. }) {
            (properties.upsert_keys, properties.pairs_updates) =
                (Vec::new(), !properties.has_update_before());
        }
        let output = batch_schema(node.schema());
        let spec = WindowAssignSpec { time_column, time: window.time, shape, offset, output: output.clone() };
        let draft = Draft::operator("Window", describe(window, time), OperatorSpec::WindowAssign(spec));
        Ok(self.add(draft.after(&input), output, properties))
    }
}

fn describe(window: Window, time: &str) -> String {
    let length = |millis: i64| {
        format!("{}{:?}", if millis < 0 { "-" } else { "" }, Duration::from_millis(millis.unsigned_abs()))
    };
    let offset =
        if window.offset == 0 { String::new() } else { format!(", offset={}", length(window.offset)) };
    match window.shape {
        WindowShape::Tumble { size } => format!("TUMBLE({time}, size={}{offset})", length(size)),
        WindowShape::Hop { slide, size } => {
            format!("HOP({time}, slide={}, size={}{offset})", length(slide), length(size))
        }
        WindowShape::Cumulate { step, size } => {
            format!("CUMULATE({time}, step={}, size={}{offset})", length(step), length(size))
        }
    }
}
