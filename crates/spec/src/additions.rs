//! Tasks that are added to a live sweep. Those that it has already are left out, so that each runs once.

use std::collections::BTreeSet;

use super::Problems;
use super::block::Block;

pub(super) fn leave_out_repeats(blocks: &mut [Block]) {
    let families = BTreeSet::from_iter(blocks.iter().filter(|it| it.addition.is_some()).map(|it| it.form.family()));
    if families.is_empty() {
        return;
    }
    // A command that one submission gives twice is meant to run twice, so only earlier submissions count.
    let mut earlier = BTreeSet::new();
    let mut first = 0;
    for submission in blocks.chunk_by_mut(|one, next| one.addition == next.addition) {
        let mut own = Vec::new();
        for block in submission {
            if families.contains(&block.form.family()) {
                let mut points = Vec::new();
                for point in 0..block.len {
                    let position = block.first + point;
                    let identity =
                        block.form.fill(position, &block.values(position), &mut Problems::default()).identity();
                    if !earlier.contains(&identity) {
                        own.push(identity);
                        points.push(point as u32);
                    }
                }
                block.keep_only(points);
            }
            block.first = first;
            first += block.len;
        }
        earlier.extend(own);
    }
}
