//! The report that CI systems read.

use std::io;

use quick_xml::{
    Writer,
    events::{BytesDecl, BytesText, Event},
};
use serde::Serialize;
use windlass_preview::Location;

use crate::terminal;

type Xml = Writer<Vec<u8>>;

#[derive(Serialize)]
pub struct CaseResult {
    pub suite: String,
    pub name: String,
    #[serde(flatten)]
    pub location: Option<Location>,
    pub failures: Vec<String>,
}

impl CaseResult {
    pub fn has_failed(&self) -> bool {
        !self.failures.is_empty()
    }
}

/// The cases of one suite must follow each other.
pub fn of(cases: &[CaseResult]) -> anyhow::Result<String> {
    let failed = cases.iter().filter(|case| case.has_failed()).count();
    let mut xml = Writer::new_with_indent(Vec::new(), ' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;

    xml.create_element("testsuites")
        .with_attribute(("tests", cases.len().to_string().as_str()))
        .with_attribute(("failures", failed.to_string().as_str()))
        .write_inner_content(|xml| {
            let mut suites = cases.chunk_by(|one, other| one.suite == other.suite);
            suites.try_for_each(|cases| write_suite(xml, cases))
        })?;
    Ok(String::from_utf8(xml.into_inner())? + "\n")
}

fn write_suite(xml: &mut Xml, cases: &[CaseResult]) -> io::Result<()> {
    let failed = cases.iter().filter(|case| case.has_failed()).count();

    xml.create_element("testsuite")
        .with_attribute(("name", printable(&cases[0].suite).as_str()))
        .with_attribute(("tests", cases.len().to_string().as_str()))
        .with_attribute(("failures", failed.to_string().as_str()))
        .write_inner_content(|xml| cases.iter().try_for_each(|case| write_case(xml, case)))?;
    Ok(())
}

fn write_case(xml: &mut Xml, case: &CaseResult) -> io::Result<()> {
    let mut element = xml
        .create_element("testcase")
        .with_attribute(("classname", printable(&case.suite).as_str()))
        .with_attribute(("name", printable(&case.name).as_str()));
    if let Some(location) = &case.location {
        element = element
            .with_attribute(("file", printable(&location.file).as_str()))
            .with_attribute(("line", location.line.to_string().as_str()));
    }

    let failures: Vec<String> = case.failures.iter().map(|text| printable(text)).collect();
    let Some(first) = failures.first() else {
        element.write_empty()?;
        return Ok(());
    };
    element.write_inner_content(|xml| {
        xml.create_element("failure")
            .with_attribute(("message", first.as_str()))
            .write_text_content(BytesText::new(&failures.join("\n")))?;
        Ok(())
    })?;
    Ok(())
}

/// XML cannot hold control characters or these two others, even as escapes.
fn printable(text: &str) -> String {
    terminal::line(text).replace(['\u{fffe}', '\u{ffff}'], "")
}
