//! The local paths in pip's requirements files: other such files, packages, and folders of wheels.

use std::path::{Path, PathBuf};

use gleaner_model::mirror;
use url::Url;

use super::{RecipeReader, package, relative};
use crate::{Position, Problem};

const ARCHIVES: [&str; 4] = [".whl", ".tar.gz", ".zip", ".tar.bz2"];

/// Reads a requirements file, which is to be installed from the folder `cwd`.
pub(super) fn read(reader: &mut RecipeReader, path: &Path, cwd: &Path) -> Result<(), Problem> {
    if !reader.is_first_visit(path) {
        return Ok(());
    }
    let folder = path.parent().unwrap_or(cwd);
    let mut sent = String::new();
    for (number, line) in (1..).zip(reader.text(path)?.lines()) {
        let position = Position::of_line(&reader.name(path), number);
        let rewritten = read_line(reader, line, &position, folder, cwd)?;
        sent += rewritten.as_deref().unwrap_or(line);
        sent += "\n";
    }
    reader.add_text(path, sent);
    reader.add_uv_settings(cwd);
    Ok(())
}

/// Adds what one line of a file in `folder` names. Gives the line for hosts, if they could not follow it as it is.
pub(super) fn read_line(
    reader: &mut RecipeReader,
    line: &str,
    position: &Position,
    folder: &Path,
    cwd: &Path,
) -> Result<Option<String>, Problem> {
    let line = without_comment(line);
    if line == "@EXPLICIT" {
        let problem = position.problem("this is conda's list of packages, and not pip's");
        return Err(problem.suggest("give what `conda env export` prints, as environment.yml"));
    }
    for [short, long] in [["-r", "--requirement"], ["-c", "--constraint"]] {
        let Some(written) = option_value(line, short, long) else { continue };
        let Some(path) = local_path(written) else { return Ok(None) };
        let file = mirror::resolve(folder, &path);
        if !file.is_file() {
            let problem = position.problem(format!("`{written}` is not a file here"));
            return Err(problem.suggest("give its path from the file that names it"));
        }
        read(reader, &file, cwd)?;
        return Ok(path.is_absolute().then(|| format!("{short} {}", relative(&file, folder))));
    }
    if let Some(written) = option_value(line, "-f", "--find-links") {
        reader.add_index(written, if folder.join(written).exists() { folder } else { cwd });
        return Ok(None);
    }
    let editable = option_value(line, "-e", "--editable");
    if editable.is_none() && line.starts_with('-') {
        return Ok(None);
    }
    let Some(local) = LocalRequirement::parse(editable.unwrap_or(line), editable.is_some()) else { return Ok(None) };
    let from_cwd = mirror::resolve(cwd, &local.path);
    let from_file = mirror::resolve(folder, &local.path);
    let is_usable = |path: &Path| path.is_file() || package::is_package(path);
    let path = if !is_usable(&from_cwd) && is_usable(&from_file) { &from_file } else { &from_cwd };
    reader.add_local_package(path, &local.path.to_string_lossy(), position)?;
    let flag = if editable.is_some() { "-e " } else { "" };
    let is_followed = local.path.is_relative() && *path == from_cwd;
    Ok((!is_followed).then(|| format!("{flag}./{}{}{}", relative(path, cwd), local.extras, local.conditions)))
}

/// A requirement that names a folder or an archive on this machine.
pub(super) struct LocalRequirement<'a> {
    pub(super) path: PathBuf,
    /// As in `[gpu]`, or empty.
    extras: &'a str,
    /// The markers and options that follow, or nothing.
    conditions: &'a str,
}

impl<'a> LocalRequirement<'a> {
    /// `None` if the requirement is met from an index or the network.
    pub(super) fn parse(text: &'a str, is_editable: bool) -> Option<Self> {
        let end = [";", " --", " \\"].iter().filter_map(|mark| text.find(mark)).min().unwrap_or(text.len());
        let (text, conditions) = text.split_at(end);
        let is_name = |name: &str| !name.contains(['/', ':']);
        let named = text.split_once('@').filter(|(name, _)| is_name(name));
        let (location, extras) = match named {
            Some((name, location)) => (location.trim(), split_extras(name.trim()).1),
            None => split_extras(text.trim().trim_matches(['"', '\''])),
        };
        let is_path = location.starts_with('.')
            || location.contains('/')
            || location.starts_with("file:")
            || ARCHIVES.iter().any(|ending| location.ends_with(ending));
        let path = local_path(location).filter(|_| is_path || is_editable)?;
        Some(Self { path, extras, conditions })
    }
}

fn split_extras(text: &str) -> (&str, &str) {
    text.split_at(text.rfind('[').filter(|_| text.ends_with(']')).unwrap_or(text.len()))
}

/// The path that a location stands for. `None` if it is on the network, or only a host's variables can tell.
fn local_path(location: &str) -> Option<PathBuf> {
    // PDM and uv write this for the folder that they run in.
    if let Some((_, inside)) = location.split_once("${PROJECT_ROOT}") {
        return Some(format!(".{inside}").into());
    }
    if location.contains("${") {
        return None;
    }
    if location.starts_with("file://") {
        return Url::parse(location).ok()?.to_file_path().ok();
    }
    let path = location.strip_prefix("file:").unwrap_or(location);
    (!path.contains("://") && !path.starts_with("git+")).then(|| path.split("#egg=").next().unwrap_or(path).into())
}

fn without_comment(line: &str) -> &str {
    let starts_comment = |&(offset, _): &(usize, &str)| offset == 0 || line[..offset].ends_with([' ', '\t']);
    line[..line.match_indices('#').find(starts_comment).map_or(line.len(), |(offset, _)| offset)].trim()
}

/// The value of an option, if the line gives that one: as `-r x`, `-rx`, `--requirement x` or `--requirement=x`.
fn option_value<'a>(line: &'a str, short: &str, long: &str) -> Option<&'a str> {
    let after_long = line.strip_prefix(long).filter(|rest| rest.starts_with([' ', '\t', '=']));
    let value = after_long.or_else(|| line.strip_prefix(short))?;
    Some(value.trim_start_matches('=').trim().trim_matches(['"', '\'']))
}
