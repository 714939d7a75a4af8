//! The config, in versions that differ from one reload to the next.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use rcgen::{CertifiedKey, KeyPair};
use rustls::pki_types::CertificateDer;

pub const FILE: &str = "longhold.toml";
/// Never looked up: whoever calls back takes only the path.
pub const CALLBACK_BASE: &str = "http://longhold.invalid";
/// The highest `read_timeout` of any version.
pub const READ_TIMEOUT: Duration = Duration::from_secs(8);
/// The highest `concurrency` that `/narrow` has in any version.
pub const NARROW: usize = 3;

pub struct Configs {
    store: String,
    origins: [SocketAddr; 2],
    /// Two, or none without TLS.
    certificates: Vec<CertifiedKey<KeyPair>>,
}

impl Configs {
    pub fn new(store: String, origins: [SocketAddr; 2], has_tls: bool) -> Result<Self> {
        let issue = |name| {
            let mut params = rcgen::CertificateParams::new(["127.0.0.1".to_owned()])?;
            // A client finds its trusted certificate by this name.
            let subject = &mut params.distinguished_name;
            subject.push(rcgen::DnType::CommonName, name);
            let signing_key = KeyPair::generate()?;
            let cert = params.self_signed(&signing_key)?;
            Ok(CertifiedKey { cert, signing_key })
        };
        let issued = ["one", "two"].into_iter().filter(|_| has_tls).map(issue);
        Ok(Self {
            store,
            origins,
            certificates: issued.collect::<Result<_>>()?,
        })
    }

    pub fn trusted(&self) -> Vec<CertificateDer<'static>> {
        let certificates = self.certificates.iter();
        certificates.map(|it| it.cert.der().clone()).collect()
    }

    pub fn certificate(&self, version: usize) -> Option<&CertificateDer<'static>> {
        self.certificates.get(version % 2).map(|it| it.cert.der())
    }

    /// Where `/moving` leads.
    pub fn moving_origin(&self, version: usize) -> SocketAddr {
        self.origins[version % 2]
    }

    pub fn write(&self, version: usize, directory: &Path) -> Result<()> {
        if let Some(issued) = self.certificates.get(version % 2) {
            let key = issued.signing_key.serialize_pem();
            fs::write(directory.join("cert.pem"), issued.cert.pem())?;
            fs::write(directory.join("key.pem"), key)?;
        }
        Ok(fs::write(directory.join(FILE), self.text(version))?)
    }

    /// Writes a version with one mistake in it. `turn` chooses the kind of mistake.
    pub fn write_bad(&self, version: usize, turn: usize, directory: &Path) -> Result<()> {
        self.write(version, directory)?;
        let text = self.text(version);
        let (file, content) = match (turn % 3, self.certificates.get((version + 1) % 2)) {
            (0, Some(other)) => ("key.pem", other.signing_key.serialize_pem()),
            (1, _) => (FILE, format!("{text}\n[[route")),
            _ => (FILE, format!("{text}\nno_such_key = 1")),
        };
        Ok(fs::write(directory.join(file), content)?)
    }

    fn text(&self, version: usize) -> String {
        let (store, origin) = (&self.store, self.origins[0]);
        let (half, third) = (version % 2, version % 3);
        let tls = match self.certificates.is_empty() {
            true => "",
            false => "[tls]\ncert = 'cert.pem'\nkey = 'key.pem'",
        };
        format!(
            "listen = '127.0.0.1:0'
            threads = 2
            store = '{store}'
            history = '20s'
            trusted_proxies = ['127.0.0.1/32']
            callback_base = '{CALLBACK_BASE}'
            upstream = 'http://{origin}'
            concurrency = {concurrency}
            hold = '{hold}ms'
            timeout = '45s'
            queue_timeout = '45s'
            result_ttl = '20s'
            [admin]
            listen = '127.0.0.1:0'
            [batch]
            path = '/batch'
            {tls}
            [limits]
            memory = '{memory}MiB'
            disk = '{disk}GiB'
            connections = {connections}
            streams = {streams}
            read_timeout = '{read_timeout}s'
            {routes}",
            concurrency = 256 + 128 * third,
            hold = 200 + 50 * third,
            memory = 256 + 128 * half,
            disk = 1 + third,
            connections = 3000 + 500 * half,
            streams = 200 + 50 * third,
            read_timeout = READ_TIMEOUT.as_secs() - half as u64,
            routes = self.routes(version),
        )
    }

    fn routes(&self, version: usize) -> String {
        let narrow = format!("concurrency = {}", NARROW - version % NARROW);
        let moving = format!("upstream = 'http://{}'", self.moving_origin(version));
        let mut routes = vec![
            (
                "/shared",
                "identity = ['header:Authorization', 'cookie:uid']",
            ),
            ("/cached", "identity = []\ncache_ttl = '20s'"),
            ("/keyed", "identity = ['cookie:uid']\nidempotency = true"),
            ("/pass", "mode = 'pass'"),
            ("/block", "mode = 'block'"),
            ("/impatient", "timeout = '5s'"),
            ("/later", "[route.callback]"),
            ("/narrow", &narrow),
            ("/moving", &moving),
        ];
        if version % 3 != 1 {
            routes.push(("/fleeting", "concurrency = 64"));
        }
        let first = version % routes.len();
        routes.rotate_left(first);
        let table = |(path, keys): &(&str, &str)| format!("[[route]]\npath = '{path}'\n{keys}\n");
        routes.iter().map(table).collect()
    }
}
