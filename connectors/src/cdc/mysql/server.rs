//! What a server says of itself and of its log.

use mysql::prelude::Queryable;
use mysql::{Conn, Row};
use tamias_runtime::internal::ErrorExt;
use tamias_runtime::{Error, ErrorKind, Result};

use super::gtid::Gtids;
use super::position::FileOffset;
use crate::cdc::database::LogOffset;
use crate::db::mysql::errors;

/// The errors of a user who lacks a privilege: for a database, a table, a column, or an operation.
const ACCESS_DENIED: [u16; 4] = [1044, 1142, 1143, 1227];

const VARIABLES: &str = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('version', 'server_id', 'server_uuid', 'gtid_mode', \
    'log_bin', 'binlog_format', 'binlog_row_image', 'log_slave_updates', 'log_replica_updates', 'lower_case_table_names')";

/// The global variables of a server, as they were when it was connected to.
#[derive(Clone)]
pub(super) struct Server {
    variables: Vec<(String, String)>,
    pub(super) id: u32,
    /// The user, as a `GRANT` names it.
    account: String,
}

pub(super) struct LogFile {
    pub(super) name: String,
    /// Its number and its size.
    pub(super) end: FileOffset,
}

/// Where the log ends, and what is left out of it.
pub(super) struct LogStatus {
    pub(super) end: FileOffset,
    pub(super) only_databases: String,
    pub(super) ignored_databases: String,
}

impl Server {
    pub(super) fn new(conn: &mut Conn) -> Result<Self> {
        let rows: Vec<Row> = conn.query(VARIABLES).map_err(error)?;
        let variables = rows.iter().map(|row| (text(row, 0), text(row, 1))).collect();
        let user = first_text(conn, "SELECT CURRENT_USER()")?.replace('\'', "''");
        let (name, host) = user.rsplit_once('@').unwrap_or((&user, "%"));
        let mut server = Self { variables, id: 0, account: format!("'{name}'@'{host}'") };
        server.id = server.variable("server_id").parse().unwrap_or(0);
        Ok(server)
    }

    /// It is empty if the server has no such variable.
    pub(super) fn variable(&self, name: &str) -> &str {
        self.variables.iter().find(|(own, _)| own == name).map_or("", |(_, value)| value)
    }

    pub(super) fn is_mariadb(&self) -> bool {
        self.variable("version").contains("MariaDB")
    }

    pub(super) fn is_before_8(&self) -> bool {
        self.variable("version").starts_with("5.")
    }

    pub(super) fn has_gtids(&self) -> bool {
        self.is_mariadb() || self.variable("gtid_mode") == "ON"
    }

    /// What tells it from its replicas.
    pub(super) fn identity(&self) -> &str {
        self.variable(if self.is_mariadb() { "server_id" } else { "server_uuid" })
    }

    pub(super) fn log_offset(&self, FileOffset { file, byte }: FileOffset) -> LogOffset {
        LogOffset { server_id: self.id, file, byte }
    }

    /// MySQL has renamed many statements since 8.0, and dropped the old names in 8.4.
    fn has_new_names(&self) -> bool {
        let mut numbers =
            self.variable("version").split('.').map(|number| number.parse::<u32>().unwrap_or(0));
        !self.is_mariadb() && (numbers.next(), numbers.next()) >= (Some(8), Some(2))
    }

    /// Fails unless the log has all that a source needs.
    pub(super) fn check_settings(&self, conn: &mut Conn) -> Result<()> {
        let unfit = |name: &str, help: String| {
            Err(Error::invalid_option(format!("the server's `{name}` is {}", self.variable(name))).help(help))
        };
        if self.variable("log_bin") != "ON" {
            let help = "restart it with `log_bin = binlog`, `binlog_format = ROW` and a `server_id` in its configuration";
            return unfit("log_bin", help.to_owned());
        }
        for (name, wanted) in [("binlog_format", "ROW"), ("binlog_row_image", "FULL")] {
            if ![wanted, ""].contains(&self.variable(name)) {
                let help = format!(
                    "run SET GLOBAL {name} = '{wanted}', put that in its configuration too, and have its clients connect again"
                );
                return unfit(name, help);
            }
        }
        let name = if self.variable("log_replica_updates").is_empty() {
            "log_slave_updates"
        } else {
            "log_replica_updates"
        };
        if self.variable(name) == "OFF" {
            let statement = if self.has_new_names() { "SHOW REPLICA STATUS" } else { "SHOW SLAVE STATUS" };
            // MariaDB has a privilege of its own for this statement, which a source does not otherwise need.
            if conn.query_first::<Row, _>(statement).is_ok_and(|row| row.is_some()) {
                let help = format!(
                    "it is a replica, whose log then lacks its source's changes; restart it with `{name} = ON`"
                );
                return unfit(name, help);
            }
        }
        Ok(())
    }

    pub(super) fn log_status(&self, conn: &mut Conn) -> Result<LogStatus> {
        let statement = if self.has_new_names() { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" };
        let row: Option<Row> = conn.query_first(statement).map_err(|cause| self.log_error(cause))?;
        let row = row.ok_or_else(|| Error::new(ErrorKind::Io, "the server has no binary log"))?;
        Ok(LogStatus {
            end: offset_in(&text(&row, 0), &text(&row, 1))?,
            only_databases: text(&row, 2),
            ignored_databases: text(&row, 3),
        })
    }

    /// The oldest comes first.
    pub(super) fn log_files(&self, conn: &mut Conn) -> Result<Vec<LogFile>> {
        let rows: Vec<Row> = conn.query("SHOW BINARY LOGS").map_err(|cause| self.log_error(cause))?;
        let file =
            |row: &Row| Ok(LogFile { name: text(row, 0), end: offset_in(&text(row, 0), &text(row, 1))? });
        rows.iter().map(file).collect()
    }

    /// As [`error`], for a statement that needs the privileges of a replica.
    pub(super) fn log_error(&self, cause: mysql::Error) -> Error {
        // This is also how a server refuses to register a replica.
        const WRONG_PASSWORD: u16 = 1045;
        match &cause {
            mysql::Error::MySqlError(told)
                if told.code == WRONG_PASSWORD || ACCESS_DENIED.contains(&told.code) =>
            {
                Error::invalid_option(format!("the user may not read the binary log: {}", told.message)).help(
                    format!("run GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {}", self.account),
                )
            }
            _ => error(cause),
        }
    }

    /// As [`error`], for a statement that needs a privilege `on` a table or a database.
    pub(super) fn error_needing(&self, cause: mysql::Error, privilege: &str, on: &str) -> Error {
        match &cause {
            mysql::Error::MySqlError(told) if ACCESS_DENIED.contains(&told.code) => {
                Error::invalid_option(told.message.clone()).help(self.grant(privilege, on))
            }
            _ => error(cause),
        }
    }

    /// The advice for a log that has been purged.
    pub(super) fn keep_logs_longer(&self) -> &'static str {
        match self.is_before_8() {
            true => "To keep logs for 30 days, run SET GLOBAL expire_logs_days = 30",
            false => "To keep logs for 30 days, run SET GLOBAL binlog_expire_logs_seconds = 2592000",
        }
    }

    pub(super) fn grant(&self, privilege: &str, on: &str) -> String {
        format!("run GRANT {privilege} ON {on} TO {}", self.account)
    }
}

/// The end of the last transaction that MariaDB has committed, or within a snapshot the last that this has seen.
pub(super) fn mariadb_snapshot(conn: &mut Conn) -> Result<(String, FileOffset)> {
    let rows: Vec<Row> = conn.query("SHOW STATUS LIKE 'binlog_snapshot_%'").map_err(error)?;
    let value = |end: &str| {
        rows.iter().find(|row| text(row, 0).ends_with(end)).map(|row| text(row, 1)).unwrap_or_default()
    };
    Ok((value("file"), offset_in(&value("file"), &value("position"))?))
}

/// The GTIDs that a query gives.
pub(super) fn gtids(conn: &mut Conn, query: &str) -> Result<Gtids> {
    let text = first_text(conn, query)?;
    text.parse().map_err(|expected| Error::bad_data(format!("the server has given '{text}' for {expected}")))
}

pub(super) fn first_text(conn: &mut Conn, query: &str) -> Result<String> {
    let row: Option<Row> = conn.query_first(query).map_err(error)?;
    Ok(row.map(|row| text(&row, 0)).unwrap_or_default())
}

/// A value of a row as text. It is empty for NULL.
pub(super) fn text(row: &Row, index: usize) -> String {
    match row.as_ref(index) {
        Some(mysql::Value::Bytes(bytes)) => String::from_utf8_lossy(bytes).into_owned(),
        None | Some(mysql::Value::NULL) => String::new(),
        Some(other) => other.as_sql(true),
    }
}

fn offset_in(file: &str, byte: &str) -> Result<FileOffset> {
    let offset = byte.parse().ok().and_then(|byte| FileOffset::new(file, byte));
    offset.ok_or_else(|| {
        Error::bad_data(format!("the server has given '{file}:{byte}' for a position in its log"))
    })
}

pub(super) fn error(cause: mysql::Error) -> Error {
    in_own_terms(errors::error(cause))
}

/// The client's errors speak of the `jdbc` connector's options.
pub(super) fn in_own_terms(error: Error) -> Error {
    let error = error
        .hiding("`username`, `password` and the database in `url`", "`username` and `password`")
        .hiding("check `table-name`, and the database in `url`", "check `database-name` and `table-name`")
        .hiding("within socketTimeout", "within `connect.timeout`");
    error.hiding("`url`", "`jdbc.properties.*`")
}
