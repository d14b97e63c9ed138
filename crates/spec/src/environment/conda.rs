//! The local paths in a conda `environment.yml`: channels, and what its `pip` section names.

use std::path::Path;

use yaml_rust2::{Yaml, YamlLoader};

use super::{RecipeReader, requirements};
use crate::{Position, Problem};

pub(super) fn read(reader: &mut RecipeReader, path: &Path) -> Result<(), Problem> {
    let name = reader.name(path);
    let text = reader.text(path)?;
    let documents = YamlLoader::load_from_str(&text).map_err(|error| {
        let position = Position::of_line(&name, error.marker().line() as u32);
        position.problem(format!("this is not YAML: {}", error.info())).suggest("check the indentation and the quotes")
    })?;
    let document = documents.first().unwrap_or(&Yaml::BadValue);
    let is_lock_file = name.ends_with("-lock.yml") || name.ends_with("-lock.yaml");
    if document["dependencies"].as_vec().is_none() && !is_lock_file {
        let problem = Position::whole(&name).problem("there is no list of `dependencies`");
        return Err(problem.suggest("give a conda environment, as `conda env export --from-history` prints one"));
    }
    // micromamba runs pip in the file's folder.
    let folder = path.parent().unwrap_or(path);
    for channel in items(&document["channels"]).filter_map(Yaml::as_str).filter(|name| name.starts_with('.')) {
        reader.add_index(channel, folder);
    }
    let mut sent = text.clone();
    let for_pip = items(&document["dependencies"]).flat_map(|dependency| items(&dependency["pip"]));
    for line in for_pip.filter_map(Yaml::as_str) {
        let position = reader.position_of(path, &text, line);
        if let Some(rewritten) = requirements::read_line(reader, line, &position, folder, folder)? {
            sent = sent.replacen(line, &rewritten, 1);
        }
    }
    reader.add_text(path, sent);
    Ok(())
}

fn items(list: &Yaml) -> impl Iterator<Item = &Yaml> {
    list.as_vec().into_iter().flatten()
}
