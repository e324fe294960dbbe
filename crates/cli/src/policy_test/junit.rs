//! The report that CI systems read.

use super::{CaseResult, Report};
use crate::terminal;

fn escaped(text: &str) -> String {
    terminal::line(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
        .replace(['\u{fffe}', '\u{ffff}'], "")
}

pub(super) fn of(report: &Report) -> String {
    let mut xml = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n".to_owned();
    xml += &format!(
        "<testsuites tests=\"{}\" failures=\"{}\">\n",
        report.cases.len(),
        report.failed
    );

    for cases in report.cases.chunk_by(|one, other| one.suite == other.suite) {
        let suite = escaped(&cases[0].suite);
        let failed = cases.iter().filter(|case| case.has_failed()).count();

        xml += &format!(
            "  <testsuite name=\"{suite}\" tests=\"{}\" failures=\"{failed}\">\n",
            cases.len()
        );
        for case in cases {
            xml += &test_case(&suite, case);
        }
        xml += "  </testsuite>\n";
    }
    xml + "</testsuites>\n"
}

fn test_case(suite: &str, case: &CaseResult) -> String {
    let mut attributes = format!("classname=\"{suite}\" name=\"{}\"", escaped(&case.name));
    if let Some(location) = &case.location {
        let file = escaped(&location.file);
        attributes += &format!(" file=\"{file}\" line=\"{}\"", location.line);
    }

    let failures: Vec<String> = case.failures.iter().map(|text| escaped(text)).collect();
    match failures.first() {
        None => format!("    <testcase {attributes}/>\n"),
        Some(first) => format!(
            "    <testcase {attributes}><failure message=\"{first}\">{}</failure></testcase>\n",
            failures.join("\n")
        ),
    }
}
