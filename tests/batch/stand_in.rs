//! A stand-in for an HTCondor pool with no shared disk: its commands as scripts, and a server for Chirp. Each job runs in
//! namespaces in which the lab's files cannot be seen.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

/// Every command, by the name that it is called with. `$pool` has a folder for each job, whose number is also its cookie.
/// While that holds `cut-off`, the job gets no answers and no signals.
const COMMANDS: &str = r#"#!/bin/sh
pool=${0%/bin/*}
value() { sed -n "s/^$1 = //p" job.sub; }
case ${0##*/} in
condor_config_val) [ "$1" != FULL_HOSTNAME ] || printf '%s\n' login login login ;;
condor_status) echo slot 8 node node ;;
condor_q) [ "$1" != -constraint ] || cat "$pool"/job-*/listed 2>/dev/null || true ;;
condor_rm | condor_vacate_job)
    for id; do
        if [ -e "$pool/job-$id/cut-off" ]; then sed -i 's/ 2 / 3 /' "$pool/job-$id/listed"; else kill "$(cat "$pool/job-$id/pid")"; fi
    done
    ;;
condor_submit)
    [ "$1" = -terse ] || exit 0
    job=$pool/job-$$
    mkdir -p "$job/scratch"
    ln -s "$PWD" "$job/folder"
    cp $(value executable) $(value transfer_input_files | tr , ' ') "$job/scratch" || exit
    echo "127.0.0.1 $(cat "$pool/port") $$" >"$job/scratch/.chirp.config"
    echo "ClusterId = $$" >"$job/ad"
    echo "$$ $(value batch_name) 2 undefined" >"$job/listed"
    (
        cd "$job/scratch" || exit
        env -i PATH="$PATH" _CONDOR_JOB_AD="$job/ad" _CONDOR_SCRATCH_DIR="$PWD" unshare --map-root-user --mount sh -c \
            'echo $$ >../pid; mount -t tmpfs none "$1" && mount --bind "$2" "$3" && exec ./job.sh' \
            sh "$(readlink "$pool/hidden")" "$pool/software" "$pool/opt" >../log 2>&1
        cp ../log ../folder/
        rm -rf ../listed ../scratch
    ) </dev/null >/dev/null 2>&1 &
    echo "$$.0 - $$.0"
    ;;
esac
"#;

/// Makes the pool's commands in `pool/bin`. Its jobs do not see `hidden`, and see `pool/software` at `pool/opt`.
pub(super) fn start(pool: &Path, hidden: &Path) {
    for folder in ["bin", "software", "opt"] {
        fs::create_dir(pool.join(folder)).unwrap();
    }
    let script = pool.join("bin/commands");
    fs::write(&script, COMMANDS).unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    for command in ["config_val", "status", "q", "rm", "vacate_job", "submit"] {
        symlink(&script, pool.join(format!("bin/condor_{command}"))).unwrap();
    }
    symlink(hidden, pool.join("hidden")).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    fs::write(pool.join("port"), listener.local_addr().unwrap().port().to_string()).unwrap();
    let pool = pool.to_owned();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut session = ChirpSession { pool: pool.clone(), folder: PathBuf::new(), files: BTreeMap::new() };
            thread::spawn(move || session.serve(&stream));
        }
    });
}

struct ChirpSession {
    pool: PathBuf,
    /// The job's folder on the login host.
    folder: PathBuf,
    files: BTreeMap<usize, File>,
}

impl ChirpSession {
    fn serve(&mut self, mut stream: &TcpStream) -> io::Result<()> {
        let mut reader = BufReader::new(stream);
        let mut line = String::new();
        while reader.read_line(&mut line)? > 0 {
            while self.folder.with_file_name("cut-off").exists() {
                thread::sleep(Duration::from_millis(50));
            }
            let answer = match self.answer(&Vec::from_iter(line.split_whitespace()), &mut reader) {
                Ok((number, data)) => [format!("{number}\n").into_bytes(), data].concat(),
                Err(error) if error.kind() == ErrorKind::NotFound => b"-3\n".into(),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => b"-4\n".into(),
                Err(_) => b"-127\n".into(),
            };
            stream.write_all(&answer)?;
            line.clear();
        }
        Ok(())
    }

    fn answer(&mut self, words: &[&str], reader: &mut impl Read) -> io::Result<(usize, Vec<u8>)> {
        let number = |place: usize| words[place].parse::<usize>().unwrap();
        match words[0] {
            "cookie" => self.folder = self.pool.join(format!("job-{}/folder", words[1])),
            "stat" => {
                let length = fs::metadata(self.folder.join(words[1]))?.len();
                return Ok((0, format!("0 0 0 0 0 0 0 {length} 0 0 0 0 0\n").into()));
            }
            "open" => {
                let has = |flag| words[2].contains(flag);
                let mut options = File::options();
                options.read(has('r')).write(has('w')).append(has('a')).truncate(has('t'));
                let file = options.create(has('c')).create_new(has('x')).open(self.folder.join(words[1]))?;
                let descriptor = self.files.keys().last().map_or(3, |last| last + 1);
                self.files.insert(descriptor, file);
                return Ok((descriptor, b"0 0 0 0 0 0 0 0 0 0 0 0 0\n".into()));
            }
            "read" | "pread" => {
                let (mut file, mut data) = (&self.files[&number(1)], vec![0; number(2)]);
                let length =
                    if words[0] == "read" { file.read(&mut data)? } else { file.read_at(&mut data, number(3) as u64)? };
                return Ok((length, data[..length].into()));
            }
            "write" | "pwrite" => {
                let (mut file, mut data) = (&self.files[&number(1)], vec![0; number(2)]);
                reader.read_exact(&mut data)?;
                let length =
                    if words[0] == "write" { file.write(&data)? } else { file.write_at(&data, number(3) as u64)? };
                return Ok((length, Vec::new()));
            }
            "close" => drop(self.files.remove(&number(1))),
            "unlink" => fs::remove_file(self.folder.join(words[1]))?,
            other => panic!("the stand-in knows no `{other}`"),
        }
        Ok((0, Vec::new()))
    }
}
