//! Dates that are not in ISO 8601: `31/01/2024 8:00 PM`, `31.01.2024`, `Wed Jan 31 20:00:00 UTC 2024`.

use super::hours::DAYS;
use crate::Problem;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// A date and time, split into its parts.
struct Spelling<'a> {
    /// The day and the month in the order written, unless the month has a name: then the day is first.
    numbers: [u32; 2],
    year: &'a str,
    /// The order of `numbers`, if this date alone shows it.
    order: Option<DateOrder>,
    clock: String,
    zone: &'a str,
}

/// What the first date that can only be read one way says of the others.
pub(crate) fn order_of<'a>(dates: impl Iterator<Item = &'a str>) -> Option<DateOrder> {
    dates.map_while(Spelling::of).find_map(|date| date.order)
}

/// The date rewritten in ISO 8601, or `None` if it has none of these forms. `order` is what other dates have shown.
pub(super) fn to_iso(text: &str, order: Option<DateOrder>) -> Option<Result<String, Problem>> {
    let Spelling { numbers: [first, second], year, order: own, clock, zone } = Spelling::of(text)?;
    let (day, month) = match (order.or(own), own) {
        (Some(order), Some(own)) if order != own => {
            let problem = Problem::new(format!("`{text}` has its day and month in another order than earlier rows"));
            return Some(Err(problem.suggest("write dates like 2024-01-31")));
        }
        (Some(DateOrder::MonthFirst), _) => (second, first),
        (None, _) if first != second => {
            let problem = Problem::new(format!("`{text}` could have its day or its month first"));
            return Some(Err(problem.suggest("write dates like 2024-01-31")));
        }
        _ => (first, second),
    };
    Some(Ok(format!("{year}-{month:02}-{day:02} {clock} {zone}").trim_end().into()))
}

/// The number, from 1, of the name that `word` spells or shortens.
fn number_among(word: &str, names: &[&str]) -> Option<u32> {
    let word = word.trim_end_matches('.').to_ascii_lowercase();
    names.iter().zip(1..).find(|(name, _)| word.len() >= 3 && name.starts_with(&word)).map(|(_, number)| number)
}

impl<'a> Spelling<'a> {
    fn of(text: &'a str) -> Option<Self> {
        let mut parts = Vec::new();
        let mut clock = None;
        let mut is_afternoon = None;
        let mut zone = "";
        let mut has_dots = false;
        for word in text.split([' ', ',', '\u{202f}']).filter(|word| !word.is_empty()) {
            match word {
                _ if number_among(word, &DAYS).is_some() => {}
                "AM" | "am" | "PM" | "pm" => is_afternoon = Some(word.starts_with(['P', 'p'])),
                _ if clock.is_none() && word.contains(':') => clock = word.split_once(':'),
                _ if clock.is_some() && zone.is_empty() && !word.starts_with(|first: char| first.is_ascii_digit()) => {
                    zone = word
                }
                _ => {
                    has_dots |= word.contains('.');
                    parts.extend(word.split(['/', '.', '-']).filter(|part| !part.is_empty()));
                }
            }
        }
        let [first, second, year] = parts[..] else { return None };
        let (numbers, order) = match (number_among(first, &MONTHS), number_among(second, &MONTHS)) {
            (Some(month), _) => ([second.parse().ok()?, month], Some(DateOrder::DayFirst)),
            (_, Some(month)) => ([first.parse().ok()?, month], Some(DateOrder::DayFirst)),
            _ => match [first.parse().ok()?, second.parse().ok()?] {
                numbers @ [day, _] if day > 12 || has_dots => (numbers, Some(DateOrder::DayFirst)),
                numbers @ [_, day] => (numbers, (day > 12).then_some(DateOrder::MonthFirst)),
            },
        };
        let (hour, rest) = clock.unwrap_or(("0", "00"));
        let hour = match (hour.parse::<u32>().ok()?, is_afternoon) {
            (hour, None) => hour,
            (hour @ 1..=12, Some(is_afternoon)) => hour % 12 + 12 * u32::from(is_afternoon),
            _ => return None,
        };
        (year.len() == 4).then(|| Self { numbers, year, order, clock: format!("{hour:02}:{rest}"), zone })
    }
}
