//! `--tag`: a task's arguments and a tab before each line that it printed.

/// Tags one stream of one task, which may come in pieces.
pub(super) struct LineTagger<'a> {
    /// `None` leaves the stream as it is.
    tag: Option<&'a str>,
    is_mid_line: bool,
}

impl<'a> LineTagger<'a> {
    pub(super) fn new(tag: Option<&'a str>) -> Self {
        Self { tag, is_mid_line: false }
    }

    pub(super) fn piece(&mut self, piece: &[u8]) -> Vec<u8> {
        let Some(tag) = self.tag else { return piece.into() };
        let mut tagged = Vec::new();
        for line in piece.split_inclusive(|&byte| byte == b'\n') {
            if !self.is_mid_line {
                tagged.extend(tag.bytes().chain([b'\t']));
            }
            tagged.extend(line);
            self.is_mid_line = !line.ends_with(b"\n");
        }
        tagged
    }

    /// The last piece. An open line is ended, so that the next task's tag begins a line.
    pub(super) fn last_piece(mut self, piece: &[u8]) -> Vec<u8> {
        let mut tagged = self.piece(piece);
        if self.is_mid_line {
            tagged.push(b'\n');
        }
        tagged
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_has_one_tag_wherever_the_pieces_end() {
        let printed = b"one\n\ntwo\xff\nthree";
        for cut in 0..=printed.len() {
            let mut tagger = LineTagger::new(Some("a 1"));
            let tagged = [tagger.piece(&printed[..cut]), tagger.last_piece(&printed[cut..])].concat();
            assert_eq!(tagged, b"a 1\tone\na 1\t\na 1\ttwo\xff\na 1\tthree\n");
        }
    }
}
