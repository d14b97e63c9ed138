//! XML text to a tree with positions, in linear time. Only XML's own entities are expanded, and none is fetched.
//!
//! The tree is built from quick-xml's events, because tree parsers such as roxmltree are strict. They refuse `<` in an
//! attribute, as in `accepts="cost <= 1h"`, and `--` in a comment, which users' files and stored sweeps hold. They also
//! stop at the first fault, and expand the entities that a DTD declares.

use quick_xml::XmlVersion;
use quick_xml::errors::{Error, IllFormedError};
use quick_xml::events::attributes::AttrError;
use quick_xml::events::{BytesStart, Event};

use super::{Attribute, Element};
use crate::text::LineCounter;
use crate::{Problem, Problems};

/// This bounds the recursion of everything that walks the tree.
const DEEPEST: usize = 32;
/// The top element of a Pegasus workflow. Only in such a file does text between tags mean anything.
pub(crate) const DAX_ROOT: &str = "adag";

/// The file's top element. Fails if the tree's shape is unknown, and adds lesser faults to `problems`.
pub(crate) fn parse(text: &str, name: &str, problems: &mut Problems) -> Result<Element, Problem> {
    let mut builder =
        TreeBuilder { text, lines: LineCounter::new(text, name), problems, open: Vec::new(), tops: Vec::new() };
    let mut events = quick_xml::Reader::from_str(text);
    loop {
        let start = events.buffer_position() as usize;
        match events.read_event() {
            Ok(Event::Start(tag)) => builder.open(&tag, start)?,
            Ok(Event::Empty(tag)) => {
                let element = builder.element(&tag, start);
                builder.attach(element);
            }
            Ok(Event::End(_)) => builder.close(),
            Ok(Event::Text(_) | Event::CData(_) | Event::GeneralRef(_)) => {
                builder.add_text(start, events.buffer_position() as usize);
            }
            Ok(Event::Comment(_) | Event::Decl(_) | Event::PI(_) | Event::DocType(_)) => {}
            Ok(Event::Eof) => return builder.finish(),
            Err(error) => return Err(builder.malformed(&error, events.error_position() as usize)),
        }
    }
}

/// Gathers events into elements. Its methods take byte offsets in `text`.
struct TreeBuilder<'a> {
    text: &'a str,
    lines: LineCounter<'a>,
    problems: &'a mut Problems,
    /// The elements whose end tags are still to come, outermost first.
    open: Vec<Element>,
    /// The complete elements that have no parent.
    tops: Vec<Element>,
}

impl TreeBuilder<'_> {
    fn open(&mut self, tag: &BytesStart, offset: usize) -> Result<(), Problem> {
        if self.open.len() == DEEPEST {
            let problem = self.lines.position(offset).problem(format!("elements nest more than {DEEPEST} deep"));
            return Err(problem.suggest("an element with no children ends with `/>`"));
        }
        let element = self.element(tag, offset);
        self.open.push(element);
        Ok(())
    }

    /// quick-xml has checked that the end tag is that of the innermost open element.
    fn close(&mut self) {
        if let Some(element) = self.open.pop() {
            self.attach(element);
        }
    }

    fn attach(&mut self, element: Element) {
        match self.open.last_mut() {
            Some(parent) => parent.children.push(element),
            None => self.tops.push(element),
        }
    }

    fn finish(mut self) -> Result<Element, Problem> {
        if let Some(Element { name, position, .. }) = self.open.last() {
            return Err(position.problem(format!("<{name}> is never closed")).suggest(format!("add </{name}>")));
        }
        if let Some(second) = self.tops.get(1) {
            return Err(second
                .position
                .problem("a file has one top element")
                .suggest("put everything inside one <apst>"));
        }
        let is_empty =
            || self.lines.position(0).problem("there is no XML here").suggest("a sweep file starts with <apst>");
        self.tops.pop().ok_or_else(is_empty)
    }

    fn element(&mut self, tag: &BytesStart, offset: usize) -> Element {
        let mut element = Element::new(tag.local_name().into_inner(), self.lines.position(offset));
        for attribute in tag.attributes() {
            match attribute {
                Ok(attribute) if is_xmls_own(attribute.key.into_inner()) => {}
                Ok(attribute) => element.attributes.push(self.attribute(&attribute)),
                Err(error) => self.refuse_attribute(&error, offset + 1),
            }
        }
        element
    }

    fn attribute(&mut self, raw: &quick_xml::events::attributes::Attribute) -> Attribute {
        let key = raw.key.into_inner();
        // The key and the raw value are slices of the text, so their addresses give their offsets.
        let offset_of = |slice: &str| slice.as_ptr().addr().saturating_sub(self.text.as_ptr().addr());
        let written = self.text.get(offset_of(key)..offset_of(&raw.value) + raw.value.len());
        let position = self.lines.position(offset_of(key));
        let value = raw.normalized_value(XmlVersion::Implicit1_0).unwrap_or_else(|_| {
            let problem = position.problem(format!("`{key}` has an `&` that starts no entity of XML's own"));
            self.problems.error(problem.suggest("write `&amp;` for `&`, so `&amp;&amp;` for `&&`"));
            raw.value.clone()
        });
        let is_plain = |written: &str| written.len() == key.len() + 2 + value.len() && written.ends_with(&*value);
        let written = written.filter(|written| !is_plain(written)).map(Box::from);
        Attribute { name: raw.key.local_name().into_inner().into(), value: value.into_owned(), position, written }
    }

    /// The error's offsets count from `tag_name`.
    fn refuse_attribute(&mut self, error: &AttrError, tag_name: usize) {
        let quotes = "write name=\"value\"; inside it, use the other kind of quote, or `&quot;`";
        let (offset, message, suggestion) = match *error {
            AttrError::Duplicated(at, _) => (at, "this attribute is given twice", "remove one"),
            AttrError::UnquotedValue(at) => (at, "this value is not in quotes", quotes),
            AttrError::ExpectedName(at)
            | AttrError::ExpectedEq(at)
            | AttrError::ExpectedValue(at)
            | AttrError::ExpectedQuote(at, _) => (at, "this attribute is malformed", quotes),
        };
        self.problems.error(self.lines.position(tag_name + offset).problem(message).suggest(suggestion));
    }

    fn add_text(&mut self, start: usize, end: usize) {
        let text = self.text.get(start..end).unwrap_or_default();
        let is_dax = self.open.first().is_some_and(|root| root.name == DAX_ROOT);
        if is_dax && let Some(element) = self.open.last_mut() {
            element.text += text;
            return;
        }
        let content = text.strip_prefix("<![CDATA[").and_then(|rest| rest.strip_suffix("]]>")).unwrap_or(text);
        if !content.trim().is_empty() {
            let position = self.lines.position(end - text.trim_start().len());
            let problem = position.problem("text between elements has no meaning");
            self.problems.error(problem.suggest("put values in attributes, and notes in <!-- -->"));
        }
    }

    fn malformed(&mut self, error: &Error, offset: usize) -> Problem {
        let position = self.lines.position(offset);
        if let Error::IllFormed(IllFormedError::MismatchedEndTag { expected, found }) = error
            && let Some(inner) = self.open.last()
        {
            let message =
                format!("</{found}> comes while <{expected}> from line {} is still open", inner.position.line);
            return position.problem(message).suggest(format!("close it with </{expected}>, or end its tag with `/>`"));
        }
        position.problem(format!("malformed XML: {error}")).suggest("look for a missing quote or `>` from here on")
    }
}

/// Whether an attribute is about namespaces or schemas, and so says nothing of a sweep.
fn is_xmls_own(key: &str) -> bool {
    key == "xmlns" || ["xmlns:", "xsi:", "xml:"].iter().any(|prefix| key.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tree if there is one, and each error with its position.
    fn read(text: &str) -> (Option<Element>, Vec<String>) {
        let mut problems = Problems::default();
        let parsed = parse(text, "f", &mut problems);
        let root = problems.record(parsed);
        let line = |problem: &Problem| format!("{}: {}", problem.position.as_ref().unwrap(), problem.message);
        (root, problems.errors.iter().map(line).collect())
    }

    #[test]
    fn what_stored_sweeps_may_hold_is_read_though_strict_xml_forbids_it() {
        for text in [
            "<a b='cost <= 1h'/>",
            "<!-- run with --hosts --><a b='cost &lt;= 1h'/>",
            "\n<?xml version='1.0'?><a b='cost &#60;= 1h'/>",
            "<a xsi:noNamespaceSchemaLocation='apst.xsd' b='cost\n&lt;=\t1h'/>",
            "<!DOCTYPE a SYSTEM 'absent.dtd'><undeclared:a b='cost &lt;= 1h'/>",
        ] {
            let (root, errors) = read(text);
            let root = root.unwrap();
            let attributes = Vec::from_iter(root.attributes.iter().map(|it| (&*it.name, &*it.value)));
            assert_eq!((&*root.name, attributes, errors), ("a", vec![("b", "cost <= 1h")], vec![]), "{text}");
        }
    }

    #[test]
    fn an_entity_that_a_dtd_declares_is_not_expanded() {
        let (root, errors) = read("<!DOCTYPE a [<!ENTITY e 'text'>]>\n<a b='&e;'/>");
        assert_eq!(root.unwrap().attributes[0].value, "&e;");
        assert_eq!(errors, ["f:2:4: `b` has an `&` that starts no entity of XML's own"]);
    }

    #[test]
    fn lesser_faults_are_all_named_and_leave_a_tree() {
        let (root, errors) = read("<a>\n<b c='1' c='2'/>\n<b c=1 />\n words <b/></a>");
        assert_eq!(root.unwrap().children.len(), 3);
        let expected = [
            "f:2:10: this attribute is given twice",
            "f:3:6: this value is not in quotes",
            "f:4:2: text between elements has no meaning",
        ];
        assert_eq!(errors, expected);
    }

    #[test]
    fn a_tree_of_unknown_shape_is_refused_where_it_goes_wrong() {
        for (text, error) in [
            ("<a>\n <b>\n", "f:2:2: <b> is never closed"),
            ("<a>\n<b>\n</a>", "f:3:1: </a> comes while <b> from line 2 is still open"),
            ("<a/>\n<a/>", "f:2:1: a file has one top element"),
            ("<!-- nothing -->\n", "f:1:1: there is no XML here"),
            (&"<a>".repeat(100_000), "f:1:97: elements nest more than 32 deep"),
        ] {
            let (root, errors) = read(text);
            assert!(root.is_none(), "{error}");
            assert_eq!(errors, [error]);
        }
    }
}
