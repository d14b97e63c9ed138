//! `{name}` and `{name:modifier}`: how they are written, and what they give. Start at [`braces`].

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use gleaner_model::Task;

use crate::growth::shape::ANY_VALUE;
use crate::params::{LIST_SEPARATOR, Param};
use crate::problem::nearest;
use crate::source::Rules;
use crate::{Position, Problem, Problems};

const MODIFIERS: [&str; 5] = ["name", "stem", "dir", "opt", "all"];
/// What GNU parallel writes after a name, with the modifier that does the same here. Its `.` keeps the folder.
const PARALLEL_SUFFIXES: [(&str, &str); 4] = [("/.", "stem"), ("//", "dir"), ("/", "name"), (".", "stem")];

/// A place for a parameter's value.
#[derive(Clone, Debug)]
pub(crate) struct Placeholder {
    /// The parameter's index among a task's values.
    index: usize,
    param: Param,
    modifiers: Modifiers,
}

#[derive(Clone, Debug, Default)]
struct Modifiers {
    /// Each is taken of what the one before it gave.
    parts: Vec<PathPart>,
    /// `opt`: an empty value takes its whole word away.
    is_optional: bool,
    /// `all`: the word is repeated for each value that the task gathers.
    gathers: bool,
}

#[derive(Clone, Copy, Debug)]
enum PathPart {
    Name,
    Stem,
    Dir,
}

impl PathPart {
    fn of(self, value: &str) -> &str {
        let path = Path::new(value);
        let part = match self {
            _ if value == ANY_VALUE => None,
            Self::Name => path.file_name(),
            Self::Stem => path.file_stem(),
            // An empty folder would make `{f:dir}/x` an absolute path.
            Self::Dir if path.parent() == Some(Path::new("")) => return ".",
            Self::Dir => path.parent().map(Path::as_os_str),
        };
        part.and_then(|part| part.to_str()).unwrap_or(value)
    }

    fn in_capitals(self) -> &'static str {
        match self {
            Self::Name => "NAME",
            Self::Stem => "STEM",
            Self::Dir => "DIR",
        }
    }
}

/// The name and the modifiers in the text between braces. `None` if anything else follows the name, as in `x:.3f`.
fn name_and_modifiers(inside: &str) -> Option<(&str, Modifiers)> {
    let mut words = inside.split(':');
    let name = words.next()?;
    let mut modifiers = Modifiers::default();
    for word in words {
        match word {
            "name" => modifiers.parts.push(PathPart::Name),
            "stem" => modifiers.parts.push(PathPart::Stem),
            "dir" => modifiers.parts.push(PathPart::Dir),
            "opt" => modifiers.is_optional = true,
            "all" => modifiers.gathers = true,
            _ => return None,
        }
    }
    Some((name, modifiers))
}

impl Placeholder {
    fn read(inside: &str, params: &[Param], rules: Rules) -> Option<Self> {
        let (name, modifiers) = name_and_modifiers(inside).filter(|_| rules.are_extended() || !inside.contains(':'))?;
        let index = params.iter().position(|param| param.name() == name)?;
        Some(Self { index, param: params[index].clone(), modifiers })
    }

    pub(crate) fn index(&self) -> usize {
        self.index
    }

    pub(crate) fn param(&self) -> &Param {
        &self.param
    }

    pub(crate) fn is_optional(&self) -> bool {
        self.modifiers.is_optional
    }

    pub(crate) fn gathers(&self) -> bool {
        self.modifiers.gathers
    }

    /// What the placeholder gives. A gathered one needs the values of one choice: see [`for_each_choice`].
    pub(crate) fn value<'a>(&self, values: &'a [String]) -> &'a str {
        self.part_of(&values[self.index])
    }

    /// All that the placeholder gives in one task.
    pub(crate) fn values<'a>(&self, values: &'a [String]) -> impl Iterator<Item = &'a str> {
        values[self.index].split(LIST_SEPARATOR).map(|value| self.part_of(value))
    }

    fn part_of<'a>(&self, value: &'a str) -> &'a str {
        self.modifiers.parts.iter().fold(value, |value, part| part.of(value))
    }

    /// Whether the word that holds the placeholder is left out for these values.
    pub(crate) fn drops_word(&self, values: &[String]) -> bool {
        self.is_optional() && self.param.counts_as_empty(&values[self.index])
    }

    /// The name of the variable that carries the value into shell text, unless the parameter's own does. `count` tells
    /// gathered values apart.
    pub(crate) fn own_variable(&self, count: usize) -> Option<String> {
        let mut kinds = Vec::from_iter(self.modifiers.parts.iter().map(|part| part.in_capitals().to_owned()));
        if self.gathers() {
            kinds.push(format!("ITEM{count}"));
        }
        (!kinds.is_empty()).then(|| Task::variable_for(self.param.name()).replacen("PARAM", &kinds.join("_"), 1))
    }
}

/// Calls `visit` once for each word that a word with these placeholders gives, with the values for that one. Gathered
/// parameters of one axis go in step, and those of different axes are combined.
pub(crate) fn for_each_choice<'a>(
    placeholders: impl Iterator<Item = &'a Placeholder>,
    values: &[String],
    visit: &mut dyn FnMut(&[String]),
) {
    let mut axes = BTreeMap::<usize, BTreeSet<usize>>::new();
    for Placeholder { index, param, .. } in placeholders.filter(|placeholder| placeholder.param.is_gathered()) {
        axes.entry(param.axis()).or_default().insert(*index);
    }
    if axes.is_empty() {
        return visit(values);
    }
    choose(&Vec::from_iter(axes.into_values()), values, &mut values.to_vec(), visit);
}

fn choose(axes: &[BTreeSet<usize>], lists: &[String], chosen: &mut [String], visit: &mut dyn FnMut(&[String])) {
    let Some((axis, inner)) = axes.split_first() else { return visit(chosen) };
    let mut columns = Vec::from_iter(axis.iter().map(|&index| (index, lists[index].split(LIST_SEPARATOR))));
    loop {
        for (index, column) in &mut columns {
            let Some(value) = column.next() else { return };
            chosen[*index] = value.into();
        }
        choose(inner, lists, chosen, visit);
    }
}

/// What a `{` begins.
pub(crate) enum Braces<'a> {
    Placeholder(Placeholder),
    /// Text to keep: the `{` alone, or `{name}` where `{{name}}` was written.
    Literal(&'a str),
}

/// The text between a `{` that begins `text` and its `}`, with the rest.
fn enclosed(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix('{')?;
    let (inside, rest) = text.split_at(text.find(['{', '}'])?);
    Some((inside, rest.strip_prefix('}')?))
}

/// The text inside each pair of braces that holds no other.
fn all_enclosed(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.match_indices('{').filter_map(|(at, _)| Some((at, enclosed(&text[at..])?.0)))
}

/// Reads the braces at the start of `text`, and returns the rest.
pub(crate) fn braces<'a>(
    text: &'a str,
    params: &[Param],
    position: &Position,
    rules: Rules,
    problems: &mut Problems,
) -> (Braces<'a>, &'a str) {
    let in_parallels_form = |inside| from_parallel(inside, params).filter(|_| rules.are_extended());
    if let Some((inside, rest)) = enclosed(&text[1..])
        && let Some(rest) = rest.strip_prefix('}')
        && (Placeholder::read(inside, params, rules).is_some() || in_parallels_form(inside).is_some())
    {
        return (Braces::Literal(&text[1..inside.len() + 3]), rest);
    }
    if let Some((inside, rest)) = enclosed(text) {
        if let Some(placeholder) = Placeholder::read(inside, params, rules) {
            return (Braces::Placeholder(placeholder), rest);
        }
        if let Some((placeholder, ours)) = in_parallels_form(inside) {
            let problem = position.problem(format!("`{{{inside}}}` is a placeholder of GNU parallel"));
            problems.error(problem.suggest(format!("here it is `{ours}`")));
            // With what was meant in its place, no errors follow from this one.
            return (Braces::Placeholder(placeholder), rest);
        }
        if let Some(meant) = what_was_meant(inside, params) {
            let problem = position.problem(format!("`{{{inside}}}` is not a parameter, and stays as it is"));
            problems.warn(problem.suggest(meant));
        }
    }
    (Braces::Literal(&text[..1]), &text[1..])
}

/// For a parameter with one of GNU parallel's suffixes: the nearest placeholder, and how all of it is written here.
fn from_parallel(inside: &str, params: &[Param]) -> Option<(Placeholder, String)> {
    PARALLEL_SUFFIXES.into_iter().find_map(|(suffix, modifier)| {
        let name = inside.strip_suffix(suffix).filter(|name| !name.contains(':'))?;
        let placeholder = Placeholder::read(&format!("{name}:{modifier}"), params, Rules::CURRENT)?;
        let folder = if suffix == "." { format!("{{{name}:dir}}/") } else { String::new() };
        Some((placeholder, format!("{folder}{{{name}:{modifier}}}")))
    })
}

/// Advice on braces that are no placeholder, if they look like a slip for one. `{}` and `{1}` are too common in other
/// programs' arguments to count.
fn what_was_meant(inside: &str, params: &[Param]) -> Option<String> {
    let (name, modifiers) = inside.split_at(inside.find(':').unwrap_or(inside.len()));
    let is_word = |word: &str| word.len() > 2 && word.chars().all(char::is_alphabetic);
    if params.iter().any(|param| param.name() == name) {
        let unknown = modifiers.split(':').find(|word| is_word(word) && !MODIFIERS.contains(word))?;
        return Some(match nearest(unknown, MODIFIERS.into_iter()) {
            Some(modifier) => format!("did you mean `{{{name}:{modifier}}}`?"),
            None => format!("the modifiers are {}", MODIFIERS.join(", ")),
        });
    }
    if name.starts_with(char::is_alphabetic) && name.chars().all(is_name_letter) && name_and_modifiers(inside).is_some()
    {
        let meant = nearest(name, params.iter().map(Param::name))?;
        return Some(format!("did you mean `{{{meant}{modifiers}}}`?"));
    }
    from_nameless(inside, params).filter(|_| inside.contains(['/', '.']))
}

/// Advice on one of GNU parallel's placeholders that name their parameter by its number, or not at all.
fn from_nameless(inside: &str, params: &[Param]) -> Option<String> {
    let suffix = inside.trim_start_matches(|letter: char| letter.is_ascii_digit());
    let number = if suffix == inside { 1 } else { inside[..inside.len() - suffix.len()].parse::<usize>().ok()? };
    let name = params.get(number.checked_sub(1)?)?.name();
    let ours = match suffix {
        "" => format!("{{{name}}}"),
        _ => from_parallel(&format!("{name}{suffix}"), params)?.1,
    };
    Some(format!("GNU parallel's `{{{inside}}}` is `{ours}` here"))
}

/// Advice on braces that are left in a text which was filled in, for a text that has turned out to be wrong.
pub(crate) fn advice_on_braces(filled: &str, params: &[Param]) -> Option<String> {
    all_enclosed(filled).find_map(|(_, inside)| {
        if let Some(advice) = from_nameless(inside, params) {
            return Some(advice);
        }
        let advice = what_was_meant(inside, params).or_else(|| {
            let name = Some(inside).filter(|name| name.chars().all(|it| is_name_letter(it) || "#%".contains(it)))?;
            Problem::new("").suggest_among(name, params.iter().map(Param::name)).suggestion
        })?;
        Some(format!("`{{{inside}}}` is not a parameter; {advice}"))
    })
}

/// Advice on a command that has parameters and uses none, but has one of GNU parallel's `{}` and `{1}`.
pub(crate) fn advice_on_nameless(command: &str, params: &[Param]) -> Option<String> {
    let is_used = |param: &Param| mentions(command, param.name()) || command.contains("GLEANER_PARAM");
    let mut insides = all_enclosed(command).filter(|&(at, _)| !command[..at].ends_with('$'));
    insides.find_map(|(_, inside)| from_nameless(inside, params)).filter(|_| !params.iter().any(is_used))
}

/// The names in all that looks like a placeholder, each with whether it gathers. This errs on the side of finding one
/// that does not, so that no use of a parameter is missed.
pub(crate) fn names_in(text: &str) -> impl Iterator<Item = (&str, bool)> {
    all_enclosed(text).filter_map(|(at, inside)| {
        let (name, modifiers) = name_and_modifiers(inside)?;
        let name = name.strip_suffix(['/', '.']).map_or(name, |bare| bare.trim_end_matches('/'));
        Some((name, modifiers.gathers && !text[..at].ends_with(['$', '{'])))
    })
}

/// Whether the text may have a placeholder for the parameter.
pub(crate) fn mentions(text: &str, param: &str) -> bool {
    text.contains(&format!("{{{param}}}")) || names_in(text).any(|(name, _)| name == param)
}

pub(crate) fn is_name_letter(letter: char) -> bool {
    letter.is_alphanumeric() || "_-.".contains(letter)
}
