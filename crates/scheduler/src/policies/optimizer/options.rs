//! The hosts that can run each task, cheapest first at the relaxation's prices.

use gleaner_model::TaskId;

use crate::policies::placement::EtcMatrix;

/// One host that a task could go to.
#[derive(Clone, Copy)]
pub(super) struct HostOption {
    pub(super) column: usize,
    pub(super) time: f64,
    /// The task's priced time there, less that on its cheapest host.
    pub(super) reduced_cost: f64,
    /// Whether the task takes one slot there.
    pub(super) is_narrow: bool,
}

pub(super) struct HostOptions<'a> {
    etc: &'a EtcMatrix<'a>,
    /// For each row of the matrix, the cost on the cheapest host, and all the options.
    rows: Vec<(f64, Vec<HostOption>)>,
}

impl<'a> HostOptions<'a> {
    pub(super) fn of(etc: &'a EtcMatrix<'a>, tasks: &[TaskId], prices: &[f64]) -> Self {
        let mut rows = vec![(0.0, Vec::new()); tasks.iter().map(|&task| etc.row(task) + 1).max().unwrap_or(0)];
        for &task in tasks {
            let (cheapest, choices) = &mut rows[etc.row(task)];
            if !choices.is_empty() {
                continue;
            }
            choices.extend(prices.iter().enumerate().filter_map(|(column, price)| {
                let time = etc.time(task, column);
                let width = etc.width(task, column);
                let reduced_cost = time * f64::from(width) * price;
                (width > 0).then_some(HostOption { column, time, reduced_cost, is_narrow: width == 1 })
            }));
            choices.sort_by(|one, other| one.reduced_cost.total_cmp(&other.reduced_cost));
            *cheapest = choices.first().map_or(0.0, |option| option.reduced_cost);
            for option in choices {
                option.reduced_cost -= *cheapest;
            }
        }
        Self { etc, rows }
    }

    pub(super) fn for_task(&self, task: TaskId) -> &[HostOption] {
        &self.rows[self.etc.row(task)].1
    }

    pub(super) fn cheapest(&self, task: TaskId) -> f64 {
        self.rows[self.etc.row(task)].0
    }

    /// How many options there are over all rows.
    pub(super) fn count(&self) -> u64 {
        self.rows.iter().map(|(_, choices)| choices.len() as u64).sum()
    }
}
