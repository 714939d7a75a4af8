//! A real nginx as the impatient gateway.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::process::Command;

use tempfile::TempDir;

use crate::program::{Program, on_path};

/// nginx's `proxy_read_timeout`.
pub const TIMEOUT_SECONDS: usize = 3;

pub struct Nginx {
    pub url: String,
    pub process: Program,
    _folder: TempDir,
}

impl Nginx {
    pub fn before(backend: &str) -> Self {
        Self::before_all(&[backend])
    }

    /// Takes the backends in turn, and tries the next with a GET that one has failed.
    pub fn before_all(backends: &[impl AsRef<str>]) -> Self {
        let server =
            |url: &str| format!("server {} max_fails=0;", url.trim_start_matches("http://"));
        let servers: String = backends.iter().map(|url| server(url.as_ref())).collect();
        Self::serving(|address| {
            format!(
                "upstream backends {{ {servers} }}
                server {{
                    listen {address};
                    location / {{
                        proxy_pass http://backends;
                        proxy_read_timeout {TIMEOUT_SECONDS}s;
                    }}
                }}"
            )
        })
    }

    /// `site` writes the inside of the `http` block, given the address to listen on.
    pub fn serving(site: impl FnOnce(SocketAddr) -> String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap();
        let site = site(address);
        let config = format!(
            "daemon off;
            user root; # lets the worker into the folder; ignored unless root runs it
            pid nginx.pid;
            error_log stderr;
            events {{}}
            http {{
                access_log off;
                client_body_temp_path body;
                proxy_temp_path proxy;
                fastcgi_temp_path fastcgi;
                scgi_temp_path scgi;
                uwsgi_temp_path uwsgi;
                {site}
            }}"
        );
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("nginx.conf"), config).unwrap();

        // nginx adopts the sockets that NGINX lists. Handing it one that already listens leaves no race
        // for the port and no start to wait for. Safe Rust can pass one only as standard input.
        let mut command = Command::new(on_path("nginx"));
        command.env("NGINX", "0;").arg("-p").arg(folder.path());
        command.args(["-c", "nginx.conf", "-e", "stderr"]);
        Self {
            url: format!("http://{address}"),
            process: Program::start_with_input(&mut command, OwnedFd::from(listener).into()),
            _folder: folder,
        }
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        // Killing the master would leave its worker behind.
        self.process.terminate();
    }
}
