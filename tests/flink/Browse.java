import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.ResultSetMetaData;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.ArrayList;
import java.util.List;

/**
 * Does with Flink's JDBC driver what a database browser does, and prints what it sees. Its argument is the gateway's JDBC URL.
 * What it prints for Flink's own gateway is in `sql-client/tests/cli/serve/flink-2.3-jdbc.txt`.
 */
public class Browse {
    public static void main(String[] arguments) throws SQLException {
        try (Connection connection = DriverManager.getConnection(arguments[0]);
                Statement statement = connection.createStatement()) {
            statement.execute("CREATE DATABASE shop");
            connection.setSchema("shop");
            connection.setClientInfo("table.local-time-zone", "Asia/Shanghai");
            statement.execute(
                    "CREATE TABLE items (id INT) WITH ('connector' = 'datagen', 'fields.id.kind' = 'sequence',"
                            + " 'fields.id.start' = '1', 'fields.id.end' = '2')");
            DatabaseMetaData database = connection.getMetaData();
            print(database.getCatalogs());
            print(database.getSchemas());
            System.out.println(connection.getCatalog() + "." + connection.getSchema());
            System.out.println(connection.getClientInfo("table.local-time-zone"));
            for (String sql : List.of("SHOW TABLES", "DESCRIBE items")) {
                statement.execute(sql);
                print(statement.getResultSet());
            }
            print(statement.executeQuery(
                    "SELECT id, CAST(id AS BIGINT) AS big, id > 1 AS later, id * 1.25 AS price, 0.5e0 AS share, 'a' AS name,"
                            + " CAST(NULL AS STRING) AS note, DATE '2026-03-02' AS dated, TIME '08:04:55' AS timed,"
                            + " TIMESTAMP '2026-03-02 08:04:55.120' AS stamped, MAP['k', id] AS tags FROM items"));
            try {
                statement.executeQuery("SELECT nothing FROM items");
            } catch (SQLException | RuntimeException refused) {
                System.out.println("refused");
            }
        }
    }

    private static void print(ResultSet rows) throws SQLException {
        ResultSetMetaData columns = rows.getMetaData();
        List<String> heading = new ArrayList<>();
        for (int column = 1; column <= columns.getColumnCount(); column++) {
            heading.add(columns.getColumnName(column) + " " + columns.getColumnTypeName(column));
        }
        System.out.println(heading);
        while (rows.next()) {
            List<Object> values = new ArrayList<>();
            for (int column = 1; column <= columns.getColumnCount(); column++) {
                values.add(rows.getObject(column));
            }
            System.out.println(values);
        }
    }
}
