//! What one of our programs says on its metrics port.

use std::{
    io::{self, Read, Write},
    net::TcpStream,
    time::Duration,
};

/// The status and the body.
pub fn get(port: u16, path: &str) -> io::Result<(u16, String)> {
    let mut socket = TcpStream::connect(("127.0.0.1", port))?;
    let mut answer = String::new();
    socket.set_read_timeout(Some(Duration::from_secs(5)))?;
    socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    socket.read_to_string(&mut answer)?;
    let (head, body) = answer
        .split_once("\r\n\r\n")
        .ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok((head[9..12].parse().unwrap(), body.to_owned()))
}

pub struct Scrape(pub String);

impl Scrape {
    pub fn of(port: u16) -> io::Result<Self> {
        get(port, "/metrics").map(|(_, text)| Self(text))
    }

    /// Of the series that begin with `prefix`.
    pub fn sum(&self, prefix: &str) -> f64 {
        let lines = self.0.lines().filter(|line| line.starts_with(prefix));
        lines
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .fold(0.0, |sum, value| sum + value)
    }
}

pub fn await_ready(port: u16) {
    crate::becomes(
        || get(port, "/readyz").is_ok_and(|(status, _)| status == 200),
        true,
    );
}
