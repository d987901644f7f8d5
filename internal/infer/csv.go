package infer

import (
	"io"
	"regexp"
	"strings"

	"github.com/jobrun/jobrun/internal/codec/csv"
)

var (
	commaDecimal   = regexp.MustCompile(`^[-+]?(?:\d+|\d{1,3}(?:[. ]\d{3})+),\d+$`)
	commaThousands = regexp.MustCompile(`^[-+]?\d{1,3}(?:,\d{3})+(?:\.\d+)?$`)
)

func readCSV(r io.Reader, row *shape) error {
	sample, err := csv.ReadSample(r, csv.Options{}, SampleRows)
	for i, name := range sample.Header {
		if name = strings.TrimSpace(name); name == "" {
			continue
		}
		column := row.field(name)
		for _, cells := range sample.Rows {
			if i >= len(cells) || strings.TrimSpace(cells[i]) == "" {
				continue
			}
			text := strings.TrimSpace(cells[i])
			if commaDecimal.MatchString(text) && (sample.Delimiter != "," || !commaThousands.MatchString(text)) {
				text = strings.NewReplacer(".", "", " ", "", ",", ".").Replace(text)
			} else if commaThousands.MatchString(text) {
				text = strings.ReplaceAll(text, ",", "")
			}
			column.addText(text, anyKind)
		}
	}
	return err
}
