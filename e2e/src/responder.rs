//! A small HTTP server on loopback that stands for a system of the user's.

use std::{
    fs,
    io::{self, BufReader, Read, Write},
    net::TcpListener,
    path::PathBuf,
    sync::Arc,
};

use rustls::{ServerConnection, StreamOwned};
use tempfile::TempDir;

use crate::{
    playback::{Request, read_request},
    webhook::Authority,
};

const TOKEN: &str = "sesame";

/// It answers until the process ends.
pub struct Responder {
    pub url: String,
    files: TempDir,
}

/// From a request's body to the status and the body of the answer.
pub trait Handler: Fn(&str) -> (u16, String) + Send + 'static {}

impl<F: Fn(&str) -> (u16, String) + Send + 'static> Handler for F {}

fn exchange(
    stream: impl Read + Write,
    needs_token: bool,
    handler: &impl Handler,
) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let Request { head, body } = read_request(&mut stream)?;

    let is_let_in = !needs_token || head.contains(&format!("authorization: bearer {TOKEN}\r\n"));
    let (status, answer) = if is_let_in {
        handler(&body)
    } else {
        (401, String::new())
    };

    let headers = format!(
        "Connection: close\r\nContent-Type: text/plain; version=0.0.4\r\nContent-Length: {}",
        answer.len()
    );
    stream
        .get_mut()
        .write_all(format!("HTTP/1.1 {status} Answer\r\n{headers}\r\n\r\n{answer}").as_bytes())
}

impl Responder {
    pub fn plain(handler: impl Handler) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let _ = exchange(socket, false, &handler);
            }
        });
        Self {
            url,
            files: TempDir::new().unwrap(),
        }
    }

    /// Over TLS, and only for callers with the token.
    pub fn secure(handler: impl Handler) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let authority = Authority::default();
        let responder = Self {
            url: format!("https://{}", listener.local_addr().unwrap()),
            files: TempDir::new().unwrap(),
        };
        fs::write(responder.ca_file(), authority.pem()).unwrap();
        fs::write(responder.token_file(), format!("{TOKEN}\n")).unwrap();

        let config = authority.server_config();

        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let session = ServerConnection::new(Arc::clone(&config)).unwrap();
                let _ = exchange(StreamOwned::new(session, socket), true, &handler);
            }
        });
        responder
    }

    pub fn ca_file(&self) -> PathBuf {
        self.files.path().join("ca.crt")
    }

    pub fn token_file(&self) -> PathBuf {
        self.files.path().join("token")
    }
}
