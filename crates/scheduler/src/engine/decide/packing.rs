//! Packing a few tasks onto slots so that the last slot ends early. It is all arithmetic, as it is done often.

/// Each task's time on each host, which is infinite where it cannot run. Tasks are longest first.
pub(super) struct Times {
    pub(super) hosts: usize,
    pub(super) cells: Vec<f64>,
}

impl Times {
    pub(super) fn of(&self, task: usize, host: usize) -> f64 {
        self.cells[task * self.hosts + host]
    }
}

/// On a large pool, evening out stops after about this many trades have been weighed.
const MOST_TRADES_WEIGHED: usize = 400_000;

/// One slot with its tasks, which it is through with at `end`.
#[derive(Clone)]
pub(super) struct Shelf {
    pub(super) host: usize,
    pub(super) end: f64,
    pub(super) tasks: Vec<usize>,
}

#[derive(Clone)]
pub(super) struct Packing(pub(super) Vec<Shelf>);

/// The shelf that ends `last` gives its task at the position `given` to another, and may take one of that shelf's.
struct Trade {
    last: usize,
    given: usize,
    to: usize,
    taken: Option<usize>,
}

impl Packing {
    /// The latest end of a shelf that holds a task.
    pub(super) fn end(&self) -> f64 {
        self.last().map_or(0.0, |last| self.0[last].end)
    }

    fn last(&self) -> Option<usize> {
        let filled = self.0.iter().enumerate().filter(|(_, shelf)| !shelf.tasks.is_empty());
        filled.max_by(|one, other| one.1.end.total_cmp(&other.1.end)).map(|(index, _)| index)
    }

    pub(super) fn put(&mut self, task: usize, shelf: usize, times: &Times) {
        let shelf = &mut self.0[shelf];
        shelf.end += times.of(task, shelf.host);
        shelf.tasks.push(task);
    }

    /// Puts a task where it ends soonest.
    pub(super) fn add(&mut self, task: usize, times: &Times) {
        let ends = self.0.iter().map(|shelf| shelf.end + times.of(task, shelf.host)).enumerate();
        if let Some((shelf, _)) = ends.min_by(|one, other| one.1.total_cmp(&other.1)) {
            self.put(task, shelf, times);
        }
    }

    /// Moves or swaps tasks off the shelf that ends last, while that helps.
    pub(super) fn even_out(&mut self, times: &Times) {
        let tasks: usize = self.0.iter().map(|shelf| shelf.tasks.len()).sum();
        let for_each_round = (tasks / self.0.len().max(1) + 1) * (tasks + self.0.len());
        for _ in 0..(2 * self.0.len()).min(1 + MOST_TRADES_WEIGHED / for_each_round.max(1)) {
            let Some(Trade { last, given, to, taken }) = self.best_trade(times) else { return };
            let given = self.take(last, given, times);
            if let Some(taken) = taken {
                let taken = self.take(to, taken, times);
                self.put(taken, last, times);
            }
            self.put(given, to, times);
        }
    }

    fn take(&mut self, shelf: usize, position: usize, times: &Times) -> usize {
        let shelf = &mut self.0[shelf];
        let task = shelf.tasks.swap_remove(position);
        shelf.end -= times.of(task, shelf.host);
        task
    }

    /// The trade after which the shelf that ends last, and the other one, end soonest.
    fn best_trade(&self, times: &Times) -> Option<Trade> {
        let last = self.last()?;
        let from = &self.0[last];
        // Below this, a gain is lost in the error of the prediction.
        let mut to_beat = from.end * (1.0 - 1e-4);
        let mut best = None;
        for (given, &task) in from.tasks.iter().enumerate() {
            let rest = from.end - times.of(task, from.host);
            for (to, other) in self.0.iter().enumerate().filter(|&(to, _)| to != last) {
                let longer = other.end + times.of(task, other.host);
                let moved = if from.tasks.len() > 1 { longer.max(rest) } else { longer };
                let swaps = other
                    .tasks
                    .iter()
                    .map(|&back| (rest + times.of(back, from.host)).max(longer - times.of(back, other.host)));
                for (taken, end) in
                    [(None, moved)].into_iter().chain(swaps.enumerate().map(|(taken, end)| (Some(taken), end)))
                {
                    if end < to_beat {
                        best = Some(Trade { last, given, to, taken });
                        to_beat = end;
                    }
                }
            }
        }
        best
    }
}
