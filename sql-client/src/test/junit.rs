//! The report that CI servers read: a suite for each file.

use std::path::PathBuf;

use super::{Report, Status};
use crate::log::printable;

pub(super) fn report(suites: &[(PathBuf, Vec<Report>)]) -> String {
    let all: Vec<&Report> = suites.iter().flat_map(|(_, reports)| reports).collect();
    let mut xml = format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {}>\n", totals(&all));
    for (path, reports) in suites {
        let path = escaped(&path.display().to_string());
        xml += &format!("  <testsuite name=\"{path}\" {}>\n", totals(&reports.iter().collect::<Vec<_>>()));
        for Report { name, time, status } in reports {
            xml += &format!(
                "    <testcase classname=\"{path}\" name=\"{}\" time=\"{:.3}\"",
                escaped(name),
                time.as_secs_f64()
            );
            let (element, why) = match status {
                Status::Failed(why) => ("failure", why),
                Status::Broken(why) => ("error", why),
                Status::Passed | Status::Updated => {
                    xml += "/>\n";
                    continue;
                }
            };
            let message = escaped(why.lines().next().unwrap_or_default());
            xml += &format!(
                ">\n      <{element} message=\"{message}\">{}</{element}>\n    </testcase>\n",
                escaped(why)
            );
        }
        xml += "  </testsuite>\n";
    }
    xml + "</testsuites>\n"
}

fn totals(reports: &[&Report]) -> String {
    format!(
        "tests=\"{}\" failures=\"{}\" errors=\"{}\" time=\"{:.3}\"",
        reports.len(),
        reports.iter().filter(|report| matches!(report.status, Status::Failed(_))).count(),
        reports.iter().filter(|report| matches!(report.status, Status::Broken(_))).count(),
        reports.iter().map(|report| report.time.as_secs_f64()).sum::<f64>()
    )
}

/// XML cannot hold control characters or U+FFFE and U+FFFF in any form.
fn escaped(text: &str) -> String {
    let text = printable(text, true).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
