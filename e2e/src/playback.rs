//! A webhook that decides nothing: it gives each path one fixed answer. No webhook can be faster.

use std::{
    collections::HashMap,
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::webhook::Authority;

/// An answer holds this where the review's UID goes.
pub const UID: &str = "$UID";

/// It answers until the process ends.
pub struct Playback {
    pub port: u16,
    pub authority: Authority,
}

impl Playback {
    pub fn start(answers: HashMap<String, String>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let authority = Authority::default();
        let config = authority.server_config();
        let answers = Arc::new(answers);

        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let config = Arc::clone(&config);
                let answers = Arc::clone(&answers);
                thread::spawn(move || serve(socket, config, &answers));
            }
        });
        Self { port, authority }
    }
}

fn serve(
    socket: TcpStream,
    config: Arc<ServerConfig>,
    answers: &HashMap<String, String>,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let session = ServerConnection::new(config).unwrap();
    let mut stream = BufReader::new(StreamOwned::new(session, socket));

    loop {
        let request = read_request(&mut stream)?;
        let path = request.head.split([' ', '?']).nth(1).unwrap();
        let (_, rest) = request.body.split_once("\"uid\":\"").unwrap();
        let (uid, _) = rest.split_once('"').unwrap();

        let answer = answers[path].replace(UID, uid);
        let response = format!(
            "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n\
             Content-Length: {}\r\n\r\n{answer}",
            answer.len()
        );
        stream.get_mut().write_all(response.as_bytes())?;
    }
}

pub(crate) struct Request {
    /// The request line and the headers, in lower case.
    pub head: String,
    pub body: String,
}

pub(crate) fn read_request(stream: &mut impl BufRead) -> io::Result<Request> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if stream.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let head = head.to_lowercase();

    let length = head
        .lines()
        .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    stream.read_exact(&mut body)?;

    let body = String::from_utf8_lossy(&body).into_owned();
    Ok(Request { head, body })
}
