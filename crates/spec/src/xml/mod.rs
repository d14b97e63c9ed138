//! The tree that every kind of input becomes, and the means to read typed values from it.
//!
//! [`parse`] builds an [`Element`] from XML text; flags and other systems' workflows build theirs directly. `schema`
//! says which names exist, `reader` parses attributes, and `template` fills in the `${NAME}` and each
//! `placeholder` in them.

mod parse;
pub(crate) mod placeholder;
pub(crate) mod reader;
pub(crate) mod schema;
pub(crate) mod template;

pub(crate) use parse::{DAX_ROOT, parse};

use crate::Position;
use crate::text::LineCounter;

#[derive(Clone, Debug)]
pub(crate) struct Element {
    pub(crate) name: String,
    pub(crate) position: Position,
    pub(crate) attributes: Vec<Attribute>,
    pub(crate) children: Vec<Element>,
    /// The text between the element's tags, as it was written. It is kept only in a DAX file.
    pub(crate) text: String,
}

#[derive(Clone, Debug)]
pub(crate) struct Attribute {
    pub(crate) name: String,
    pub(crate) value: String,
    pub(crate) position: Position,
    /// The file's text from the name to the end of the value, unless that is just `name="value`.
    written: Option<Box<str>>,
}

impl Attribute {
    /// An attribute that does not come from XML text.
    pub(crate) fn new(name: &str, value: String, position: Position) -> Self {
        Self { name: name.into(), value, position, written: None }
    }

    /// Where in the file the letter stands that is at this byte offset in the value.
    pub(crate) fn position_of(&self, offset: usize) -> Position {
        let start = self.position.clone();
        if start.line == 0 {
            return start;
        }
        let plain = format!("{}=\"{}", self.name, self.value);
        let written = self.written.as_deref().unwrap_or(&plain);
        let mut at = written.find(['"', '\'']).map_or(0, |quote| quote + 1);
        for _ in self.value[..offset].chars() {
            // An entity such as `&lt;` is one letter of the value.
            let entity = written[at..].strip_prefix('&').filter(|_| self.written.is_some());
            at = match entity.and_then(|rest| rest.find(';')) {
                Some(length) => at + length + 2,
                None => written.ceil_char_boundary(at + 1),
            };
        }
        let inside = LineCounter::new(written, "").position(at);
        start.advanced_by(inside.line, inside.column)
    }
}

impl Element {
    pub(crate) fn new(name: &str, position: Position) -> Self {
        Self { name: name.into(), position, attributes: Vec::new(), children: Vec::new(), text: String::new() }
    }

    pub(crate) fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    /// The element itself, and every element inside it.
    pub(crate) fn descendants(&self) -> Vec<&Element> {
        std::iter::once(self).chain(self.children.iter().flat_map(Self::descendants)).collect()
    }

    pub(crate) fn children_named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Element> {
        self.children.iter().filter(move |child| child.name == name)
    }
}
