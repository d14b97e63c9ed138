//! Dates that are not in ISO 8601: `31/01/2024 8:00 PM`, `31.01.2024`, `Wed Jan 31 20:00:00 UTC 2024`.

use super::Problem;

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
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    DayFirst,
    MonthFirst,
}

struct Spelling<'a> {
    /// In the order written, unless the month has a name: then the day is first.
    numbers: [u32; 2],
    year: &'a str,
    /// If this date alone shows it.
    order: Option<Order>,
    clock: String,
    zone: &'a str,
}

/// What the first date that can only be read one way says of the others.
pub(super) fn order_of<'a>(dates: impl Iterator<Item = &'a str>) -> Option<Order> {
    dates.map_while(Spelling::of).find_map(|date| date.order)
}

/// `None` if it is no such date.
pub(super) fn to_iso(text: &str, order: Option<Order>) -> Option<Result<String, Problem>> {
    let Spelling { numbers: [first, second], year, order: own, clock, zone } = Spelling::of(text)?;
    let (day, month) = match (order.or(own), own) {
        (Some(order), Some(own)) if order != own => {
            let problem = Problem::new(format!("`{text}` has its day and month in another order than earlier rows"));
            return Some(Err(problem.suggest("write dates like 2024-01-31")));
        }
        (Some(Order::MonthFirst), _) => (second, first),
        (None, _) if first != second => {
            let problem = Problem::new(format!("`{text}` could have its day or its month first"));
            return Some(Err(problem.suggest("write dates like 2024-01-31")));
        }
        _ => (first, second),
    };
    Some(Ok(format!("{year}-{month:02}-{day:02} {clock} {zone}").trim_end().into()))
}

fn position(word: &str, names: &[&str]) -> Option<u32> {
    let word = word.trim_end_matches('.').to_ascii_lowercase();
    names.iter().zip(1..).find(|(name, _)| word.len() >= 3 && name.starts_with(&word)).map(|(_, number)| number)
}

impl<'a> Spelling<'a> {
    fn of(text: &'a str) -> Option<Self> {
        let (mut parts, mut clock, mut is_afternoon, mut zone) = (Vec::new(), None, None, "");
        let mut has_dots = false;
        for word in text.split([' ', ',', '\u{202f}']).filter(|word| !word.is_empty()) {
            match word {
                _ if position(word, &WEEKDAYS).is_some() => {}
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
        let (numbers, order) = match (position(first, &MONTHS), position(second, &MONTHS)) {
            (Some(month), _) => ([second.parse().ok()?, month], Some(Order::DayFirst)),
            (_, Some(month)) => ([first.parse().ok()?, month], Some(Order::DayFirst)),
            _ => match [first.parse().ok()?, second.parse().ok()?] {
                numbers @ [day, _] if day > 12 || has_dots => (numbers, Some(Order::DayFirst)),
                numbers @ [_, day] => (numbers, (day > 12).then_some(Order::MonthFirst)),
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
