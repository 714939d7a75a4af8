//! The part of the config that applies to client connections.

use hyper::server::conn::http1;
use tokio_rustls::TlsAcceptor;

use crate::config::{Config, HeaderCase, Limits};
use crate::front::MOST_HEADERS;
use crate::{splice, tls};

pub struct Settings {
    pub limits: Limits,
    pub http1: http1::Builder,
    /// For a request with over 100 headers. Room for more costs every request two allocations.
    pub roomy_http1: http1::Builder,
    pub keeps_spelling: bool,
    pub tls: Option<TlsAcceptor>,
}

impl Settings {
    /// Keeps the connection limit below `files`, the number that the process may have open.
    pub fn new(config: &Config, files: u64) -> Settings {
        let mut limits = config.limits;
        let files = usize::try_from(files).unwrap_or(usize::MAX);
        // Each running call needs a socket, and perhaps a file for its result.
        let for_jobs = (64 + 2 * splice::MOST_PIPES + 2 * config.concurrency).min(files / 4);
        if files - for_jobs < limits.connections {
            limits.connections = files - for_jobs;
            let most = limits.connections;
            tracing::info!("the file limit of {files} lowers limits.connections to {most}");
        }
        let mut http1 = http1::Builder::new();
        http1
            .title_case_headers(true)
            .auto_date_header(false)
            .allow_multiple_spaces_in_request_line_delimiters(true)
            .max_header_size(limits.header_size)
            .max_buf_size(limits.header_size.max(400 << 10))
            .header_read_timeout(None);
        let mut roomy_http1 = http1.clone();
        // One more for the header that the intake may add.
        roomy_http1.max_headers(MOST_HEADERS + 1);
        Settings {
            limits,
            roomy_http1,
            http1,
            keeps_spelling: config.header_case == HeaderCase::Preserve,
            tls: config.tls.clone().map(tls::acceptor),
        }
    }
}
