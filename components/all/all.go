// Package all lists the components and connections that come with jobrun.
package all

import (
	"slices"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/eftl"
	"github.com/jobrun/jobrun/components/file"
	"github.com/jobrun/jobrun/components/http"
	"github.com/jobrun/jobrun/components/internal/request"
	"github.com/jobrun/jobrun/components/jms"
	"github.com/jobrun/jobrun/components/kafka"
	"github.com/jobrun/jobrun/components/mysql"
	"github.com/jobrun/jobrun/components/nats"
	"github.com/jobrun/jobrun/components/postgres"
	"github.com/jobrun/jobrun/components/rv"
	"github.com/jobrun/jobrun/components/s3"
	"github.com/jobrun/jobrun/components/sftp"
	"github.com/jobrun/jobrun/components/sqlite"
	"github.com/jobrun/jobrun/components/transform"
)

// Types returns every built-in type. Append your own before passing them on.
func Types() []components.Type {
	return slices.Concat(
		eftl.Types(),
		file.Types(),
		http.Types(),
		kafka.Types(),
		request.Types(),
		nats.Types(),
		mysql.Types(),
		postgres.Types(),
		sqlite.Types(),
		rv.Types(),
		s3.Types(),
		sftp.Types(),
		transform.Types(),
		jms.Types(),
	)
}
