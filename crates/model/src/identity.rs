//! What makes a task the same task in another sweep. This is a stored format: changing it would forget every result.

use std::collections::BTreeMap;

use super::Task;

impl Task {
    /// A hash of its id if it has one, its folder, command, variables, parameters and outputs.
    pub fn identity(&self) -> [u8; 32] {
        let mut hasher = blake3::Hasher::new();
        hasher.update(self.base.as_os_str().as_encoded_bytes());
        let mut add = |field: &str, text: &str| {
            hasher.update(b"\0").update(field.as_bytes()).update(b"\0").update(text.as_bytes());
        };
        add("id", if self.is_named { &self.name } else { "" });
        self.argv.iter().for_each(|word| add("argument", word));
        for (field, pairs) in [("parameter", &self.params), ("variable", &self.env)] {
            let by_name: BTreeMap<&String, &String> = pairs.iter().map(|(name, value)| (name, value)).collect();
            by_name.into_iter().for_each(|(name, value)| add(field, &format!("{name}={value}")));
        }
        self.outputs.iter().for_each(|output| add("output", &output.path));
        let streams = [("stdin", &self.stdin), ("stdout", &self.stdout), ("stderr", &self.stderr), ("wd", &self.wd)];
        for (field, path) in streams {
            path.iter().for_each(|path| add(field, path));
        }
        hasher.finalize().into()
    }
}
