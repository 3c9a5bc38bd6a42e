//! The `jdbc` connector, against real databases.
#![cfg(unix)]

pub(crate) mod servers;

use servers::{Engine, Server};

#[test]
#[ignore = "needs PostgreSQL, MariaDB and MySQL"]
fn the_servers_keep_their_data_over_a_restart() {
    for engine in [Engine::Postgres, Engine::MariaDb, Engine::MySql] {
        let mut server = Server::start(engine);
        let database = server.create_database();
        server.execute(Some(&database), "CREATE TABLE t (a INT, b INT); INSERT INTO t VALUES (1, NULL)");
        server.restart();
        assert_eq!(server.execute(Some(&database), "SELECT * FROM t"), ["1|NULL"]);
    }
}
