//! The hosts that can run each task, cheapest first at the relaxation's prices.

use gleaner_model::TaskId;

use crate::policies::table::Table;

#[derive(Clone, Copy)]
pub(super) struct Offer {
    pub(super) column: usize,
    pub(super) time: f64,
    /// What it costs over the cheapest.
    pub(super) premium: f64,
    pub(super) is_narrow: bool,
}

pub(super) struct Menus<'a> {
    table: &'a Table<'a>,
    /// The cheapest offer's cost and all the offers, for each row of the table.
    rows: Vec<(f64, Vec<Offer>)>,
}

impl<'a> Menus<'a> {
    pub(super) fn of(table: &'a Table<'a>, tasks: &[TaskId], prices: &[f64]) -> Self {
        let mut rows = vec![(0.0, Vec::new()); tasks.iter().map(|&task| table.row(task) + 1).max().unwrap_or(0)];
        for &task in tasks {
            let (cheapest, offers) = &mut rows[table.row(task)];
            if !offers.is_empty() {
                continue;
            }
            offers.extend(prices.iter().enumerate().filter_map(|(column, price)| {
                let (time, width) = (table.time(task, column), table.width(task, column));
                let premium = time * f64::from(width) * price;
                (width > 0).then_some(Offer { column, time, premium, is_narrow: width == 1 })
            }));
            offers.sort_by(|one, other| one.premium.total_cmp(&other.premium));
            *cheapest = offers.first().map_or(0.0, |offer| offer.premium);
            offers.iter_mut().for_each(|offer| offer.premium -= *cheapest);
        }
        Self { table, rows }
    }

    pub(super) fn menu(&self, task: TaskId) -> &[Offer] {
        &self.rows[self.table.row(task)].1
    }

    pub(super) fn cheapest(&self, task: TaskId) -> f64 {
        self.rows[self.table.row(task)].0
    }

    pub(super) fn offers(&self) -> u64 {
        self.rows.iter().map(|(_, offers)| offers.len() as u64).sum()
    }
}
