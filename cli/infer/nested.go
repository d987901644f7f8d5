package infer

import (
	"fmt"
	"strings"

	"gopkg.in/yaml.v3"
)

// A JSON or XML file is read to its end, since a column may first turn up anywhere.

// nestedJob is how a job reads a JSON or XML file.
type nestedJob struct {
	row *shape
	// key and value are the format's setting that says where the rows are, if it needs one.
	key, value string
	remark     string
	// warning stands above the input.
	warning string
	// explode names the list whose elements are the rows, where the file is read as one record to keep what lies around them.
	explode string
}

// write adds the settings and any further step to the job, and returns the schema.
func (j *nestedJob) write(s *starter) (*yaml.Node, error) {
	switch {
	case len(j.row.fields) == 0:
		return nil, errNoRows
	case len(j.row.fields) > mostFields:
		return nil, fmt.Errorf("its rows have more than %d different keys, which seem to be data; "+
			"declare the columns that you need, or read each row as text with paths", mostFields)
	}
	steps, given := s.job.Content[1], s.given
	dateFormat := j.row.dateFormat()
	options := mapping("type", given.Type, "encoding", given.Encoding, "date_format", dateFormat)
	if j.key != "" {
		options.Content = append(options.Content, scalar(j.key), remarked(j.value, j.remark))
	}
	steps.Content[0].HeadComment = j.warning
	input := steps.Content[1]
	input.Content = input.Content[:4] // its type and path
	if len(options.Content) > 0 {
		input.Content = append(input.Content, scalar("format"), options)
	}
	if j.explode != "" {
		steps.Content = append(steps.Content[:2],
			scalar("each"), mapping("type", "explode", "from", "rows", "column", j.explode),
			scalar("show"), mapping("type", "file_output", "from", "each", "path", "-"))
	}
	return j.row.node(dateFormat != ""), nil
}

// passesOver words a remark on what lies around the rows.
func passesOver(names []string) string {
	const most = 8
	if len(names) > most {
		names = append(names[:most:most], "and more")
	}
	if len(names) == 0 {
		return ""
	}
	return "this passes over " + strings.Join(names, ", ")
}
