//go:build linux

package tests

import (
	"database/sql"
	"fmt"

	_ "modernc.org/sqlite" // the driver that reads the job's file

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

// insertsInto names the connections through which the stateless job also inserts. Each source that ends has another,
// since only one database of such a job can be asked about its commit. "keyed" is MariaDB with a primary key.
func (r *rig) insertsInto() []string {
	switch {
	case !r.source.stream:
		return map[string][]string{"table": {"db"}, "move_to": {"maria"}, "only_new": {"lite"}}[r.source.name]
	case r.source.exact:
		return []string{"db", "maria", "keyed", "lite"}
	}
	return nil
}

// databaseOutputs returns the stateless job's outputs to MariaDB and SQLite, and its insert.
func (r *rig) databaseOutputs() string {
	connections := map[string]string{
		"db":    "postgres_output, connection: db",
		"maria": fmt.Sprintf("mysql_output, connection: {type: mysql, url: %q, response_timeout: %s}", r.maria.URLAt(r.proxy(r.maria.Address)), responseTimeout),
		"lite":  "sqlite_output, connection: {type: sqlite, url: tables.db}",
	}
	const output = "  %s: {type: %s, from: plain, table: RIG_%[1]s, create_table: true%[3]s}\n"
	const upsert = ", mode: upsert, keys: [id]"
	outputs := fmt.Sprintf(output, "maria", connections["maria"], upsert) + fmt.Sprintf(output, "lite", connections["lite"], upsert)
	for _, into := range r.insertsInto() {
		if into == "keyed" {
			outputs += fmt.Sprintf(output, "into_keyed", connections["maria"], ", keys: [id]")
		} else {
			outputs += fmt.Sprintf(output, "into_"+into, connections[into], "")
		}
	}
	return outputs
}

// readDatabases adds the rows of those outputs.
func (r *rig) readDatabases(all map[string][]string) {
	lite := must.Get(sql.Open("sqlite", r.path("tables.db")))
	defer lite.Close()
	read := func(from, table string) []string {
		query := fmt.Sprintf("SELECT * FROM %s_%s ORDER BY id", r.name, table)
		switch from {
		case "maria", "keyed":
			return r.maria.Query(r.t, query)
		case "lite":
			return testserver.QueryDB(r.t, lite, query)
		}
		return r.db.Query(r.t, query)
	}
	all["MariaDB table"], all["SQLite table"] = read("maria", "maria"), read("lite", "lite")
	for _, into := range r.insertsInto() {
		all["rows inserted into "+into] = read(into, "into_"+into)
	}
}
