//! XML text to a tree that remembers where everything stood. No entity is ever fetched.

use quick_xml::XmlVersion;
use quick_xml::errors::{Error, IllFormedError};
use quick_xml::events::attributes::AttrError;
use quick_xml::events::{BytesStart, Event};

use super::text::Lines;
use super::{Position, Problem, Problems};

const DEEPEST: usize = 32;
/// Only in such a file does text between tags mean anything.
pub(super) const DAX_ROOT: &str = "adag";

#[derive(Clone, Debug)]
pub(super) struct Element {
    pub(super) name: String,
    pub(super) place: Position,
    pub(super) attributes: Vec<Attribute>,
    pub(super) children: Vec<Element>,
    pub(super) text: String,
}

#[derive(Clone, Debug)]
pub(super) struct Attribute {
    pub(super) name: String,
    pub(super) value: String,
    pub(super) place: Position,
    /// From its name to the end of its value as they stand in the file, unless that is just `name="value`.
    pub(super) written: Option<Box<str>>,
}

impl Attribute {
    /// Where the letter at this offset in its value stands.
    pub(super) fn place_of(&self, offset: usize) -> Position {
        let plain = format!("{}=\"{}", self.name, self.value);
        let written = self.written.as_deref().unwrap_or(&plain);
        let mut at = written.find(['"', '\'']).map_or(0, |quote| quote + 1);
        for _ in self.value[..offset].chars() {
            let entity = written[at..].strip_prefix('&').filter(|_| self.written.is_some());
            at = entity.and_then(|rest| Some(at + rest.find(';')? + 2)).unwrap_or(written.ceil_char_boundary(at + 1));
        }
        let (Position { line, column, .. }, own) = (Lines::new(written, "").place(at), self.place.clone());
        match line {
            _ if own.line == 0 => own,
            1 => Position { column: own.column + column - 1, ..own },
            _ => Position { line: own.line + line - 1, column, ..own },
        }
    }
}

impl Element {
    pub(super) fn new(name: &str, place: Position) -> Self {
        Self { name: name.into(), place, attributes: Vec::new(), children: Vec::new(), text: String::new() }
    }

    pub(super) fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    /// Itself too.
    pub(super) fn descendants(&self) -> Vec<&Element> {
        std::iter::once(self).chain(self.children.iter().flat_map(Self::descendants)).collect()
    }

    pub(super) fn children_named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Element> {
        self.children.iter().filter(move |child| child.name == name)
    }
}

/// Fails if the tree's shape is unknown. Lesser faults go to `problems`.
pub(super) fn parse(text: &str, name: &str, problems: &mut Problems) -> Result<Element, Problem> {
    let mut parser = Parser { text, lines: Lines::new(text, name), problems };
    let mut events = quick_xml::Reader::from_str(text);
    let mut open = vec![Element::new("", parser.lines.place(0))];
    loop {
        let offset = events.buffer_position() as usize;
        let closed = match events.read_event() {
            Ok(Event::Start(tag)) if open.len() <= DEEPEST => {
                open.push(parser.element(&tag, offset));
                continue;
            }
            Ok(Event::Start(_)) => {
                let problem = parser.lines.place(offset).problem(format!("elements nest more than {DEEPEST} deep"));
                return Err(problem.suggest("an element with no children ends with `/>`"));
            }
            Ok(Event::Empty(tag)) => Some(parser.element(&tag, offset)),
            Ok(Event::End(_)) => open.pop(),
            Ok(Event::Text(_) | Event::CData(_) | Event::GeneralRef(_)) => {
                let end = events.buffer_position() as usize;
                let is_dax = open.get(1).is_some_and(|root| root.name == DAX_ROOT);
                match open.last_mut().filter(|_| is_dax) {
                    Some(element) => element.text += text.get(offset..end).unwrap_or_default(),
                    None => parser.refuse_text(offset, end),
                }
                continue;
            }
            Ok(Event::Eof) => return root(open),
            Ok(_) => continue,
            Err(error) => return Err(malformed(&error, &parser.lines.place(events.error_position() as usize), &open)),
        };
        if let Some(parent) = open.last_mut() {
            parent.children.extend(closed);
        }
    }
}

fn root(mut open: Vec<Element>) -> Result<Element, Problem> {
    let Some(Element { name, place, mut children, .. }) = open.pop() else { return Err(Problem::new("no XML")) };
    if !open.is_empty() {
        return Err(place.problem(format!("<{name}> is never closed")).suggest(format!("add </{name}>")));
    }
    if let Some(second) = children.get(1) {
        return Err(second.place.problem("a file has one top element").suggest("put everything inside one <apst>"));
    }
    children.pop().ok_or_else(|| place.problem("there is no XML here").suggest("a sweep file starts with <apst>"))
}

fn malformed(error: &Error, place: &Position, open: &[Element]) -> Problem {
    match (error, open.last()) {
        (Error::IllFormed(IllFormedError::MismatchedEndTag { expected, found }), Some(inner)) => place
            .problem(format!("</{found}> comes while <{expected}> from line {} is still open", inner.place.line))
            .suggest(format!("close it with </{expected}>, or end its tag with `/>`")),
        _ => place.problem(format!("malformed XML: {error}")).suggest("look for a missing quote or `>` from here on"),
    }
}

struct Parser<'a> {
    text: &'a str,
    lines: Lines<'a>,
    problems: &'a mut Problems,
}

impl Parser<'_> {
    fn element(&mut self, tag: &BytesStart, offset: usize) -> Element {
        let mut element = Element::new(tag.local_name().into_inner(), self.lines.place(offset));
        for attribute in tag.attributes() {
            let attribute = match attribute {
                Ok(attribute) => attribute,
                Err(error) => {
                    self.refuse_attribute(&error, offset + 1);
                    continue;
                }
            };
            let key = attribute.key.into_inner();
            if key == "xmlns" || ["xmlns:", "xsi:", "xml:"].iter().any(|prefix| key.starts_with(prefix)) {
                continue;
            }
            // The key is a slice of the text, so its address gives its offset.
            let offset_of = |slice: &str| slice.as_ptr().addr().saturating_sub(self.text.as_ptr().addr());
            let written = self.text.get(offset_of(key)..offset_of(&attribute.value) + attribute.value.len());
            let place = self.lines.place(offset_of(key));
            let value = attribute.normalized_value(XmlVersion::Implicit1_0).unwrap_or_else(|_| {
                let problem = place.problem(format!("`{key}` has an `&` that starts no entity of XML's own"));
                self.problems.errors.add(problem.suggest("write `&amp;` for `&`, so `&amp;&amp;` for `&&`"));
                attribute.value.clone()
            });
            let name = attribute.key.local_name().into_inner().into();
            let is_plain = |written: &str| written.len() == key.len() + 2 + value.len() && written.ends_with(&*value);
            let written = written.filter(|written| !is_plain(written)).map(Box::from);
            element.attributes.push(Attribute { name, value: value.into_owned(), place, written });
        }
        element
    }

    fn refuse_attribute(&mut self, error: &AttrError, tag: usize) {
        let quotes = "write name=\"value\"; inside it, use the other kind of quote, or `&quot;`";
        let (offset, message, suggestion) = match *error {
            AttrError::Duplicated(at, _) => (at, "this attribute is given twice", "remove one"),
            AttrError::UnquotedValue(at) => (at, "this value is not in quotes", quotes),
            AttrError::ExpectedName(at)
            | AttrError::ExpectedEq(at)
            | AttrError::ExpectedValue(at)
            | AttrError::ExpectedQuote(at, _) => (at, "this attribute is malformed", quotes),
        };
        self.problems.errors.add(self.lines.place(tag + offset).problem(message).suggest(suggestion));
    }

    fn refuse_text(&mut self, start: usize, end: usize) {
        let text = self.text.get(start..end).unwrap_or_default();
        let content = text.strip_prefix("<![CDATA[").and_then(|rest| rest.strip_suffix("]]>")).unwrap_or(text);
        if !content.trim().is_empty() {
            let place = self.lines.place(end - text.trim_start().len());
            let problem = place.problem("text between elements has no meaning");
            self.problems.errors.add(problem.suggest("put values in attributes, and notes in <!-- -->"));
        }
    }
}
