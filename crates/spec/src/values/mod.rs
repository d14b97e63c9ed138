//! Parsers of single values as people write them: quantities, times, dates, deadlines and weekly hours.
//!
//! Each takes text, and gives a value or a [`Problem`](crate::Problem) with no position, which the caller adds. The
//! spellings that they take are a stored format, as stored sweeps are read again from their source.

pub(crate) mod dates;
pub mod deadline;
pub(crate) mod hours;
pub(crate) mod moment;
pub mod quantity;

pub use moment::zone_named;
