//! `<prometheus>`, `<ganglia>` and `<sadf>`: monitoring that knows hosts' past. Nothing is contacted here.

use std::path::Path;

use gleaner_collectors::monitoring::{Credentials, Gmond, Prometheus};
use gleaner_model::{LoadSource, Seconds};

use crate::xml::Element;
use crate::xml::reader::{Reader, about};
use crate::{Problem, history, quantity};

/// A forecast waits for its sources, so not for long.
const USUAL_TIMEOUT: Seconds = Seconds(10.0);

pub(super) fn read(element: &Element, base: &Path, reader: &mut Reader) -> Option<LoadSource> {
    let timeout = reader.optional(&[element], "timeout", quantity::positive_duration).unwrap_or(USUAL_TIMEOUT);
    match element.name.as_str() {
        "prometheus" => {
            let [user, password, token] =
                ["user", "password", "token"].map(|name| reader.optional(&[element], name, quantity::text));
            let credentials = credentials(user, password, token).map_err(|problem| problem.at(&element.position));
            let credentials = reader.problems.record(credentials).flatten();
            let server = prometheus(&reader.required(element, "server", quantity::name)?, credentials);
            let attribute = element.attribute("server")?;
            let mut server = reader.problems.record(server.map_err(|problem| about(attribute, problem)))?;
            if let Some(attribute) = element.attribute("certificate") {
                let (pem, _) = reader.named_file(element, "certificate", base)?;
                server = reader.problems.record(trusting(server, pem).map_err(|problem| about(attribute, problem)))?;
            }
            Some(LoadSource::Prometheus { server, timeout })
        }
        "ganglia" => Some(LoadSource::Ganglia { server: reader.required(element, "server", ganglia)?, timeout }),
        _ => {
            let (text, name) = reader.named_file(element, "file", base)?;
            let recordings = reader.problems.record(history::from_sadf(&text, &name, &reader.context.zone))?;
            Some(LoadSource::File { name, recordings })
        }
    }
}

pub fn credentials(
    user: Option<String>,
    password: Option<String>,
    token: Option<String>,
) -> Result<Option<Credentials>, Problem> {
    match (user, password, token) {
        (None, None, None) => Ok(None),
        (Some(user), password, None) => Ok(Some(Credentials::Basic { user, password })),
        (None, None, Some(token)) if token.trim().bytes().all(|byte| byte.is_ascii_graphic()) => {
            Ok(Some(Credentials::Bearer(token)))
        }
        (None, None, Some(_)) => {
            Err(Problem::new("the token is not one word of ASCII").suggest("give it without `Bearer`"))
        }
        _ => {
            Err(Problem::new("these credentials do not go together")
                .suggest("give a user and a password, or else a token"))
        }
    }
}

/// Parses a server's address. The error does not repeat the text, as it may hold a password.
pub fn prometheus(server: &str, credentials: Option<Credentials>) -> Result<Prometheus, Problem> {
    Prometheus::at(server, credentials).ok_or_else(|| {
        Problem::new("this is not the address of a Prometheus server")
            .suggest("write it like monitor:9090 or https://monitor.example.org/prometheus")
    })
}

pub fn trusting(server: Prometheus, pem: String) -> Result<Prometheus, Problem> {
    server.trusting(pem).ok_or_else(|| {
        Problem::new("this needs a server that begins with https://, and a file with `BEGIN CERTIFICATE` in it")
            .suggest("`openssl x509 -inform der` converts a binary one")
    })
}

pub fn ganglia(server: &str) -> Result<Gmond, Problem> {
    Gmond::at(server).ok_or_else(|| {
        Problem::new("this is not the address of gmond or gmetad")
            .suggest("write it like head, or head:8651 for gmetad")
    })
}

#[cfg(test)]
mod tests {
    use crate::testing::{load, sweep};

    const HOSTS: &str = "<compute><host id='a'/><host id='b'/></compute>";

    #[test]
    fn a_hosts_own_element_replaces_the_general_one_for_that_server() {
        let sources =
            "<prometheus server='m'/><ganglia server='g'/><prometheus server='m:9090' host='b' instance='x:1'/>";
        let hosts = sweep(&format!("{HOSTS}<gridinfo>{sources}</gridinfo>")).hosts;
        let instances =
            |host: usize| Vec::from_iter(hosts[host].monitors.iter().map(|monitor| monitor.instance.as_deref()));
        assert_eq!([0, 1].map(instances), [[None, None], [Some("x:1"), None]]);
        assert!(hosts.iter().all(|host| !host.is_described()));
    }

    #[test]
    fn slips_are_errors_that_show_no_secret() {
        for (element, complaint) in [
            ("<prometheus server='ftp://me:s3cret@m'/>", "not the address"),
            ("<prometheus server='m' password='s3cret'/>", "do not go together"),
            ("<prometheus server='m' token='s3cret&#10;Host: x'/>", "not one word"),
            ("<prometheus server='m' instance='x'/>", "needs `host`"),
            ("<ganglia server='g' host='c'/>", "no host `c`"),
            ("<sadf file='s.xml'/>", "not the output of `sadf -d`"),
        ] {
            let problems =
                load(&format!("{HOSTS}<gridinfo>{element}</gridinfo>"), &[], &Default::default()).unwrap_err();
            let shown = format!("{problems:?}");
            assert!(shown.contains(complaint) && !shown.contains("s3cret"), "{shown}");
        }
    }
}
