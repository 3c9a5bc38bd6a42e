//! The command line.

use std::path::PathBuf;

use clap::Parser;
use tamias_table_api::{EnvironmentSettings, Result};

use crate::output::Format;

/// Flink SQL without the JVM.
///
/// Runs statements, and waits for the jobs that they start. With neither -f nor -e, the script is read from
/// standard input.
#[derive(Debug, Parser)]
#[command(
    name = "tamias",
    version,
    after_help = "Exit status: 0 success, 1 a statement or job failed, 2 wrong usage."
)]
pub(crate) struct Args {
    /// Run the statements in FILE
    #[arg(short, long, value_name = "FILE", conflicts_with = "execute")]
    pub(crate) file: Option<PathBuf>,

    /// Run the statements in SQL
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true)]
    pub(crate) execute: Option<String>,

    /// Run the statements in FILE first
    #[arg(short, long, value_name = "FILE")]
    pub(crate) init: Vec<PathBuf>,

    /// Set a configuration option
    #[arg(short = 'D', value_name = "KEY=VALUE", value_parser = key_and_value)]
    define: Vec<(String, String)>,

    /// How to print results
    #[arg(long, value_name = "FORMAT", default_value = "table")]
    pub(crate) output: Format,
}

impl Args {
    pub(crate) fn settings(&self) -> Result<EnvironmentSettings> {
        self.define.iter().try_fold(EnvironmentSettings::in_streaming_mode(), |settings, (key, value)| {
            settings.with_option(key, value)
        })
    }
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}
