//! Which end's version of a path counts. That follows from what the client has, what the mirror has, and what both had when
//! they last agreed.

use super::ledger::Agreed;
use crate::tree::{Entry, content_of};
use crate::wire::Listed;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    Alike,
    /// The mirror has a new result, or a result has removed the file. The client has nothing of its own to lose.
    Fetch,
    /// The mirror has a new result, and the user has a file of their own in its place.
    InTheWay,
    /// The client's version counts. The mirror's is one that the client has had, or that no task wrote.
    Send,
}

pub(super) fn verdict(here: Option<&Entry>, there: &Listed, agreed: Option<&Agreed>) -> Verdict {
    let (own, mirrored) = (content_of(here), content_of(there.entry.as_ref()));
    let agreed = agreed.map(|agreed| agreed.content.as_str());
    if own == mirrored {
        return Verdict::Alike;
    }
    if there.is_output && mirrored != agreed {
        // An empty file holds nothing to lose.
        let is_free = own == agreed || here.is_none_or(|file| file.size == 0 && !file.is_folder());
        return if is_free { Verdict::Fetch } else { Verdict::InTheWay };
    }
    // A file that is merely missing from the mirror stays here, as this may be its only copy.
    let is_withdrawn = there.was_removed && !there.is_output && own == agreed && agreed.is_some();
    if is_withdrawn { Verdict::Fetch } else { Verdict::Send }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each version is a letter, or `-` for none. A capital in the mirror is an output, and `!` follows a removal.
    fn judged(here: &str, there: &str, agreed: &str) -> Verdict {
        let content = |word: &str| Some(word.trim_end_matches('!').to_lowercase()).filter(|content| content != "-");
        let entry = |word: &str| content(word).map(|content| Entry::example(&content));
        let is_output = there.starts_with(char::is_uppercase);
        let listed = Listed { path: String::new(), entry: entry(there), is_output, was_removed: there.ends_with('!') };
        verdict(entry(here).as_ref(), &listed, content(agreed).map(|content| Agreed { content, is_output }).as_ref())
    }

    #[test]
    fn a_new_result_replaces_only_what_the_server_has_seen() {
        for (here, agreed) in [("-", "-"), ("a", "a"), ("-", "a"), ("", "-")] {
            assert_eq!(judged(here, "B", agreed), Verdict::Fetch, "{here} {agreed}");
        }
        assert_eq!([judged("c", "B", "a"), judged("c", "B", "-")], [Verdict::InTheWay; 2]);
        assert_eq!(judged("b", "B", "a"), Verdict::Alike);
    }

    #[test]
    fn the_users_edit_or_removal_of_a_fetched_output_stands() {
        assert_eq!([judged("c", "A", "a"), judged("-", "A", "a"), judged("c", "-!", "a")], [Verdict::Send; 3]);
    }

    #[test]
    fn only_a_task_can_change_or_remove_a_file_of_the_clients() {
        assert_eq!([judged("a", "b", "a"), judged("a", "-", "a"), judged("a", "-!", "-")], [Verdict::Send; 3]);
        assert_eq!([judged("a", "-!", "a"), judged("a", "b!", "a")], [Verdict::Fetch; 2]);
    }
}
