//! What the owners' jobs leave of one CPU, drawn as it is needed.

use gleaner_model::Seconds;
use gleaner_predict::{LoadPath, Random};
use rand::RngExt;

/// A long task, or a long rest, is drawn in at most this many pieces.
const MOST_PIECES: f64 = 64.0;

#[derive(Clone)]
pub(super) struct CpuPath {
    pub(super) drawn: LoadPath,
    /// The idle seconds in one piece. Jobs that arrive within a piece come as one stall.
    grain: Seconds,
    random: Random,
}

impl CpuPath {
    pub(super) fn new(grain: Seconds, random: Random) -> Self {
        Self { drawn: LoadPath::new([], 0.0, None), grain, random }
    }

    /// Draws on, until a guest that begins at `start` has had `idle` seconds.
    pub(super) fn cover(&mut self, path: &LoadPath, start: Seconds, idle: Seconds) {
        if self.drawn.hours().is_none() && path.hours().is_some() {
            self.drawn = self.drawn.clone().within(path.hours().cloned());
        }
        let rest = self.grain.max((start - self.drawn.extent()) * (1.0 / MOST_PIECES));
        while self.drawn.extent() < start {
            self.extend(path, rest);
        }
        let goal = self.drawn.spare_by(start) + idle;
        while self.drawn.spare_by(self.drawn.extent()) < goal {
            // Far from zero, a smaller piece would be lost in rounding.
            self.extend(path, self.grain.max(idle * (1.0 / MOST_PIECES)).max(self.drawn.extent() * 1e-9));
        }
    }

    /// As much delay as usual is spread over the piece, and the rest comes at once.
    fn extend(&mut self, path: &LoadPath, piece: Seconds) {
        let from = self.drawn.extent();
        let ends = [path.end(from, piece), path.draw_end(from, piece, &mut self.random)];
        let [usual, drawn] = ends.map(|end| path.open_by(end) - path.open_by(from));
        if drawn <= usual {
            return self.drawn.push(drawn, piece);
        }
        let before: f64 = self.random.random();
        self.drawn.push(usual * before, piece * before);
        self.drawn.push(drawn - usual, Seconds::ZERO);
        self.drawn.push(usual * (1.0 - before), piece * (1.0 - before));
    }
}
