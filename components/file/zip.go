package file

import (
	"archive/zip"
	"cmp"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/bmatcuk/doublestar/v4"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/archive"
	"github.com/jobrun/jobrun/internal/spill"
	"github.com/jobrun/jobrun/internal/transcode"
	"github.com/jobrun/jobrun/schema"
)

// A zip archive is one file to the input: it is remembered, moved and set aside as a whole.
// Its members are read one after another, each in the format of its own name.

func isZip(name string) bool { return strings.EqualFold(path.Ext(name), ".zip") }

var zipFormat = &fileFormat{traits: components.FormatTraits{Binary: true, RandomAccess: true}}

// planZip checks what is known of the members before an archive is opened.
func (in *Input) planZip(p *components.Plan) {
	if !doublestar.ValidatePattern(in.Format.Members) {
		p.Fault("format.members", "%q is not a valid glob", in.Format.Members)
	}
	if in.Format.Members != "" && !in.tellsNoFormat(in.Format.Members) || in.Format.Type != "" {
		if format, err := in.memberFormat(in.Format.Members); err != nil {
			p.Fault("format", "%w", err)
		} else {
			in.planSplitter(p, format)
			in.noRawData = in.noRawData || format.hasSchema()
		}
	} else {
		in.noRawData = true // some member may have no text for its rows
	}
}

func (in *Input) memberFormat(name string) (*fileFormat, error) {
	if isZip(name) {
		return nil, errors.New("an archive inside another is not read")
	}
	format, err := in.formatOf(name)
	if errors.Is(err, ErrUnknownExtension) {
		err = fmt.Errorf(`%w, or choose the files to read, as in members: "*.csv"`, err)
	}
	return format, err
}

// listMembers returns the files to read, in the order of their names.
func (in *Input) listMembers(content io.Reader) ([]*zip.File, error) {
	list, err := archive.Open(content.(*io.SectionReader))
	if err != nil {
		return nil, err
	}
	pattern := cmp.Or(in.Format.Members, "*")
	var members []*zip.File
	var others []string
	for _, member := range list.File {
		name := strings.ReplaceAll(member.Name, `\`, "/")
		base := path.Base(name)
		switch {
		case strings.HasSuffix(name, "/") || strings.HasPrefix(base, ".") || strings.HasPrefix(name, "__MACOSX/"):
		case name == pattern || doublestar.MatchUnvalidated(pattern, name) || doublestar.MatchUnvalidated(pattern, base):
			members = append(members, member)
		case len(others) < 10:
			others = append(others, schema.Quote([]byte(name)))
		}
	}
	if len(members) == 0 && len(others) > 0 {
		return nil, fmt.Errorf("no file in it matches members: %q; it has %s", pattern, strings.Join(others, ", "))
	}
	slices.SortStableFunc(members, func(a, b *zip.File) int { return strings.Compare(a.Name, b.Name) })
	return members, nil
}

// memberContent is content for a file in an archive.
func (r *reading) memberContent(member *zip.File) (*fileFormat, io.Reader, error) {
	format, err := r.in.memberFormat(member.Name)
	if err != nil {
		return nil, nil, err
	}
	content, err := archive.Read(member)
	switch {
	case err != nil:
		return nil, nil, err
	case format.wrapped:
		return nil, nil, errors.New("a compressed file inside an archive is not read; unpack the archive first")
	case format.traits.RandomAccess:
		whole, err := spill.Create("")
		if err != nil {
			return nil, nil, err
		}
		r.closeLater(whole)
		size, err := io.Copy(whole, content)
		return format, io.NewSectionReader(whole, 0, size), err
	case !format.traits.Binary:
		content, err = transcode.ToUTF8(content, r.in.charset)
	}
	return format, fullReader{content}, err
}

// zipSplitter gives the blocks of each member in turn.
type zipSplitter struct {
	file    *reading
	target  components.Target
	members []*zip.File // from the one that is being read
	current codec.Splitter
}

func (r *reading) splitZip(target components.Target) error {
	content, err := r.content()
	if err != nil {
		return err
	}
	members, err := r.in.listMembers(content)
	r.splitter = &zipSplitter{file: r, target: target, members: members}
	return err
}

func (s *zipSplitter) member() string { return strings.ToValidUTF8(s.members[0].Name, "\uFFFD") }

func (s *zipSplitter) Next() (codec.Block, error) {
	for ; len(s.members) > 0; s.members, s.current = s.members[1:], nil {
		if s.current == nil {
			if err := s.open(); err != nil {
				return nil, fmt.Errorf("%s: %w", s.member(), err)
			}
		}
		block, err := s.current.Next()
		if err == nil {
			return block, nil
		} else if !errors.Is(err, io.EOF) {
			return nil, fmt.Errorf("%s: %w", s.member(), err)
		}
	}
	return nil, io.EOF
}

func (s *zipSplitter) open() error {
	format, content, err := s.file.memberContent(s.members[0])
	if err != nil {
		return err
	}
	if !format.traits.RandomAccess { // whose blocks count their own bytes
		s.file.read.Add(int64(s.members[0].CompressedSize64))
	}
	s.file.in.planSplitter(s.file.in.blankPlan(), format)
	if format.fault != nil {
		return format.fault
	}
	s.current, err = format.split(content, s.target)
	return err
}

// zipSchema is readSchema for an archive, whose members must all carry their columns.
func (r *reading) zipSchema(content io.Reader) (*arrow.Schema, error) {
	members, err := r.in.listMembers(content)
	if err != nil {
		return nil, err
	}
	var fields []arrow.Field
	for _, member := range members {
		if format, err := r.in.memberFormat(member.Name); err != nil || !format.hasSchema() {
			return nil, errNoSchema
		}
		columns, err := r.again().memberSchema(member)
		switch {
		case err != nil:
			return nil, fmt.Errorf("%s: %w", member.Name, err)
		case fields == nil:
			fields = columns.Fields()
		default:
			fields = unite(fields, columns.Fields())
		}
	}
	if fields == nil {
		return nil, errNoSchema
	}
	return schema.Of(fields...), nil
}

func (r *reading) memberSchema(member *zip.File) (*arrow.Schema, error) {
	defer r.close()
	format, content, err := r.memberContent(member)
	if err != nil {
		return nil, err
	}
	return format.traits.ReadSchema(content)
}

// sampleZip is Sample for an archive, in which one member must be chosen.
func (r *reading) sampleZip(content io.Reader, read func(components.Format, io.Reader) error) error {
	members, err := r.in.listMembers(content)
	switch {
	case err != nil:
		return err
	case len(members) == 0:
		return errors.New("there is no file in it")
	case len(members) > 1:
		return fmt.Errorf("it holds %d files; choose one, as in --members %q", len(members), members[0].Name)
	}
	format, content, err := r.memberContent(members[0])
	if err != nil {
		return fmt.Errorf("%s: %w", members[0].Name, err)
	}
	return read(format.Format, content)
}

// name is the file's path and, for a file in an archive, its name there.
func (p *part) name() string {
	if p.member == "" {
		return p.file.name
	}
	return p.file.name + "/" + p.member
}
