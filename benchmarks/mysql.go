package main

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/jobrun/jobrun/internal/testserver"
)

var mysqlWorkload = workload{name: "mysql", rows: 1_000_000, prepare: mysqlLoaders, comparisons: []comparison{beside("LOAD DATA", wall)}}

// mysqlLoaders load a file of orders into MariaDB. The time stays text, since the server does not read its zone.
func mysqlLoaders(r *rig, rows int) []contender {
	in, db := r.ordersCSV(rows), testserver.StartMariaDB(r, nil)
	host, port, _ := strings.Cut(db.Address, ":")
	newTable := func() {
		db.Query(r, `DROP TABLE IF EXISTS orders; CREATE TABLE orders (id bigint, ts varchar(30), symbol varchar(20), side varchar(4),
			qty int, price double, venue varchar(20), account varchar(20), note varchar(200)) CHARACTER SET utf8mb4`)
	}
	table := func(string) string {
		return fmt.Sprint(db.Query(r, `SELECT count(*),
			sum(crc32(concat_ws('|', id, ts, symbol, side, qty, price, venue, account, coalesce(note, '')))) FROM orders`))
	}
	return []contender{
		{name: ours, output: table, run: func(dir string) sample {
			newTable()
			s, _ := r.job(dir, r.workloadFile("mysql.yaml"), rows, "in="+in, "url="+db.URL)
			return s
		}},
		{name: "LOAD DATA", needs: "mariadb", output: table, run: func(string) sample {
			newTable()
			s, _ := r.time(filepath.Dir(in), []string{"MYSQL_PWD=" + testserver.MySQLPassword},
				"mariadb", "--no-defaults", "--local-infile", "-h", host, "-P", port, "-u", "app", "app", "-e",
				"SET sql_mode = ''; LOAD DATA LOCAL INFILE '"+filepath.Base(in)+`' INTO TABLE orders CHARACTER SET utf8mb4
				FIELDS TERMINATED BY ',' OPTIONALLY ENCLOSED BY '"' ESCAPED BY '' IGNORE 1 LINES`)
			s.Rows = rows
			return s
		}},
	}
}
