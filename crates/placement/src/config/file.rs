//! A configuration on disk, whose errors name the file and the line.

use std::path::{Path, PathBuf};

use windlass_api::{
    decode::FieldError,
    manifest::{self, Document},
};

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("{}: {error}", path.display())]
    Unreadable {
        path: PathBuf,
        error: Box<dyn std::error::Error + Send + Sync>,
    },
    #[error("{}:{line}: {error}", path.display())]
    Invalid {
        path: PathBuf,
        line: u64,
        error: FieldError,
    },
}

pub struct ConfigFile<'a> {
    path: &'a Path,
    documents: Vec<Document>,
}

impl<'a> ConfigFile<'a> {
    pub fn open(path: &'a Path) -> Result<Self, ConfigError> {
        match manifest::read_file(path) {
            Ok(documents) => Ok(Self { path, documents }),
            Err(error) => Err(ConfigError::Unreadable {
                path: path.to_owned(),
                error: error.into(),
            }),
        }
    }

    pub fn read<T>(
        &self,
        reader: impl FnOnce(&[Document]) -> Result<T, FieldError>,
    ) -> Result<T, ConfigError> {
        reader(&self.documents).map_err(|error| {
            let first = self.documents.first();
            let line = first.map_or(1, |document| document.origin.line_of(&error.field));
            ConfigError::Invalid {
                path: self.path.to_owned(),
                line,
                error,
            }
        })
    }
}
