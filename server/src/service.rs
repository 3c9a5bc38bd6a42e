//! The two ports of `tamias serve`.

use tamias_table_api::Result;
use tamias_table_api::internal::ServedEngine;

use crate::console;
use crate::gateway::{self, Sessions};
use crate::http::{Limits, Role, Server};

/// The console and the SQL gateway of one engine.
pub struct Service {
    sessions: Sessions,
    console: Server,
    gateway: Server,
}

impl Service {
    /// Listens as the engine's options say.
    pub fn start(served: &ServedEngine) -> Result<Self> {
        let options = served.options();
        let sessions = Sessions::start(served.clone())?;
        let gateway_routes = gateway::routes(sessions.clone());
        // The console's editor is a client of the gateway, and a page can only talk to its own port.
        let console_routes = console::routes_of(served).nest("/console/gateway", gateway_routes.clone());
        let console = Server::start(Role::Console, options.console.clone(), Limits::SERVER, console_routes)?;
        let gateway = Server::start(Role::Gateway, options.gateway.clone(), Limits::SERVER, gateway_routes)?;
        Ok(Self { sessions, console, gateway })
    }

    /// Closes the ports, and then all sessions.
    pub fn stop(self) {
        self.gateway.stop();
        self.console.stop();
        self.sessions.close_all();
    }
}
