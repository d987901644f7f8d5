package mysql

import (
	"errors"
	"slices"

	client "github.com/go-sql-driver/mysql"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/tlsconf"
)

// The numbers of errors, as in https://dev.mysql.com/doc/mysql-errors/8.4/en/server-error-reference.html.
const (
	duplicateKey  = 1062
	syntaxError   = 1064
	noSuchThread  = 1094
	noSuchTable   = 1146
	lacksRight    = 1227
	unknownXID    = 1397
	xaRolledBack  = 1402
	duplicateXID  = 1440
	noReferredRow = 1452
)

// passing are too many connections, a server going down, a lock that was waited for in vain, a deadlock and a killed session.
var passing = []uint16{1040, 1203, 1053, 1205, 1213, 1613, 1614, 1927, 4031}

// ofARow are the errors of a row whose SQLSTATE does not show it: a value that is cut, missing, of the wrong kind or too large,
// a view's check, a missing partition, a trigger's SIGNAL, and a CHECK on MySQL.
var ofARow = []uint16{1118, 1263, 1265, 1300, 1364, 1366, 1369, 1411, 1526, 1644, 3819}

// outOfTime are the errors of MariaDB and MySQL for a statement past its time limit.
var outOfTime = []uint16{1969, 3024}

// harmless are the warnings that say nothing about the rows: of the binary log's format, and of deprecated SQL.
var harmless = []string{"1287", "1592", "1681"}

// is reports whether the server gave an error with one of these numbers.
func is(err error, numbers ...uint16) bool {
	refusal, ok := errors.AsType[*client.MySQLError](err)
	return ok && slices.Contains(numbers, refusal.Number)
}

func inClass(err error, classes ...string) bool {
	refusal, ok := errors.AsType[*client.MySQLError](err)
	return ok && slices.Contains(classes, string(refusal.SQLState[:2]))
}

// classify marks the faults that a retry can mend.
func classify(err error) error {
	const packetTooLarge = 1153
	_, isServers := errors.AsType[*client.MySQLError](err)
	switch {
	case is(err, passing...) || inClass(err, "08") && !is(err, packetTooLarge):
		return components.Passing(err)
	case isServers:
		return err
	case tlsconf.Refusal(err) != nil:
		return tlsconf.Refusal(err)
	}
	for _, lasting := range []error{client.ErrNoTLS, client.ErrUnknownPlugin, client.ErrCleartextPassword, client.ErrOldPassword} {
		if errors.Is(err, lasting) {
			return err
		}
	}
	return components.Passing(err)
}
