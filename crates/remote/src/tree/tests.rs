use tempfile::TempDir;

use super::*;

fn tree() -> (TempDir, Tree) {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("root")).unwrap();
    let tree = Tree::open(&folder.path().join("root"), &folder.path().join("state")).unwrap();
    (folder, tree)
}

/// A change that gives the path this text, which has been received up to `length`.
fn arriving(tree: &Tree, path: &str, text: &str, length: usize) -> Change {
    let content = blake3::hash(text.as_bytes()).to_string();
    tree.receive(&content, 0, &text.as_bytes()[..length]).unwrap();
    let entry =
        Entry { content, size: text.len() as u64, modified: 5_000_000_007, is_executable: true, is_private: true };
    Change { path: path.into(), from: None, to: Some(entry) }
}

#[test]
fn a_file_is_placed_only_when_it_is_whole_and_keeps_its_mode_and_time() {
    let (_folder, mut tree) = tree();
    let change = arriving(&tree, "/a/b", "whole", 3);
    let hash = change.to.clone().unwrap().content;
    assert_eq!(tree.received(&hash, 5).unwrap(), 3);
    tree.receive(&hash, 3, b"le").unwrap();
    let twin = Change { path: "/../../twin".into(), ..change.clone() };
    assert_eq!(tree.place(&[change.clone(), twin]).unwrap(), [Outcome::Done, Outcome::Done]);
    assert_eq!([tree.look("/a/b").unwrap(), tree.look("/twin").unwrap()], [change.to.clone(), change.to]);
    assert_eq!(tree.received(&hash, 5).unwrap(), 5);

    assert_eq!(tree.place(&[arriving(&tree, "/a/c", "cut short", 3)]).unwrap(), [Outcome::Overtaken]);
    assert_eq!(fs::read_dir(tree.full_path("/a")).unwrap().count(), 1);
}

#[test]
fn a_file_that_has_changed_meanwhile_is_neither_replaced_nor_removed() {
    let (_folder, mut tree) = tree();
    fs::write(tree.full_path("/f"), "old").unwrap();
    let from = tree.look("/f").unwrap().map(|entry| entry.content);
    fs::write(tree.full_path("/f"), "own").unwrap();
    let replacement = Change { from: from.clone(), ..arriving(&tree, "/f", "new", 3) };
    let outcomes = tree.place(&[replacement, Change { path: "/f".into(), from, to: None }]).unwrap();
    assert_eq!(outcomes, [Outcome::Overtaken, Outcome::Overtaken]);
    assert_eq!(fs::read_to_string(tree.full_path("/f")).unwrap(), "own");
}

#[test]
fn a_folder_gives_way_to_a_file_only_when_it_is_empty() {
    let (_folder, mut tree) = tree();
    fs::create_dir_all(tree.full_path("/d/inner")).unwrap();
    let change = |tree: &Tree| Change { from: Some(FOLDER.into()), ..arriving(tree, "/d", "file", 4) };
    assert_eq!(tree.place(&[change(&tree)]).unwrap(), [Outcome::InUse]);
    fs::remove_dir(tree.full_path("/d/inner")).unwrap();
    assert_eq!(tree.place(&[change(&tree)]).unwrap(), [Outcome::Done]);
    assert_eq!(fs::read_to_string(tree.full_path("/d")).unwrap(), "file");
}
