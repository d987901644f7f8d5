package talend

import (
	"archive/zip"
	"bytes"
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/text/encoding/htmlindex"
)

// maxItemBytes bounds one file of a project, also when it is unpacked.
const maxItemBytes = 64 << 20

// item is the latest version of something in a project.
type item struct {
	path string
	// name is that of its file in jobrun, if it is a job.
	name, label, id string
	version         [2]int
	descriptions    []string
	deleted         bool

	// One of these is set for a job, a group of contexts, a class of routines, and a job that cannot be read.
	process  *process
	contexts []contextSet
	routines string
	err      error
}

// Recognizes reports whether a path is meant as something of Talend's: a folder, a zip, or an .item file.
func Recognizes(source string) bool {
	info, err := os.Stat(source)
	extension := strings.ToLower(filepath.Ext(source))
	return extension == ".item" || extension == ".zip" || err == nil && info.IsDir()
}

// readItems returns the items of a folder, a zip or one file, in the order of their paths.
func readItems(source string) ([]*item, error) {
	info, err := os.Stat(source)
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return readFolder(os.DirFS(source))
	case strings.EqualFold(filepath.Ext(source), ".zip"):
		archive, err := zip.OpenReader(source)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", source, err)
		}
		defer archive.Close()
		return readFolder(archive)
	}
	only := newItem(filepath.Base(source))
	only.read(os.DirFS(filepath.Dir(source)))
	only.deleted = false
	if only.process == nil && only.err == nil {
		return nil, fmt.Errorf("%s is not the XML of a Talend job", source)
	}
	return []*item{only}, only.err
}

func readFolder(folder fs.FS) ([]*item, error) {
	latest := map[string]*item{}
	err := fs.WalkDir(folder, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && isGenerated(name):
			return fs.SkipDir
		case entry.Type().IsRegular() && path.Ext(name) == ".item":
			found := newItem(name)
			key := path.Join(path.Dir(name), found.label)
			if known := latest[key]; known == nil || slices.Compare(known.version[:], found.version[:]) < 0 {
				latest[key] = found
			}
		}
		return nil
	})
	items := slices.SortedFunc(maps.Values(latest), func(a, b *item) int { return strings.Compare(a.path, b.path) })
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for _, found := range items {
		group.Go(func() error {
			found.read(folder)
			return nil
		})
	}
	return items, errors.Join(err, group.Wait())
}

// isGenerated reports whether a folder has what tools keep, among which are copies of the items.
func isGenerated(folder string) bool {
	name := path.Base(folder)
	return name[0] == '.' || name == "__MACOSX" || name == "poms" && !strings.Contains("/"+folder, "/process/")
}

// newItem reads a name such as load_1.2.item.
func newItem(name string) *item {
	found := &item{path: name, label: strings.TrimSuffix(path.Base(name), path.Ext(name))}
	if at := strings.LastIndexByte(found.label, '_'); at > 0 {
		major, minor, _ := strings.Cut(found.label[at+1:], ".")
		first, majorErr := strconv.Atoi(major)
		second, minorErr := strconv.Atoi(minor)
		if majorErr == nil && minorErr == nil {
			found.label, found.version = found.label[:at], [2]int{first, second}
		}
	}
	return found
}

func readFile(folder fs.FS, name string) ([]byte, error) {
	file, err := folder.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxItemBytes+1))
	if len(content) > maxItemBytes {
		return nil, errors.New("it is larger than the limit of 64 MiB")
	}
	return content, err
}

func decode(content []byte, into any) error {
	decoder := xml.NewDecoder(bytes.NewReader(bytes.TrimPrefix(content, []byte("\ufeff"))))
	decoder.CharsetReader = func(label string, input io.Reader) (io.Reader, error) {
		encoding, err := htmlindex.Get(label)
		if err != nil {
			return nil, err
		}
		return encoding.NewDecoder().Reader(input), nil
	}
	return decoder.Decode(into)
}

// read tells a job from other items by its content, since an export or a copy may have any folders.
func (it *item) read(folder fs.FS) {
	content, err := readFile(folder, it.path)
	switch head := content[:min(len(content), 2000)]; {
	case err != nil:
		it.err = err
	case bytes.Contains(head, []byte("ProcessType")):
		it.process, it.err = readProcess(content)
	case bytes.Contains(head, []byte(":ContextType")):
		var root struct {
			contextSet
			Sets []contextSet `xml:"ContextType"`
		}
		if decode(content, &root) == nil { // otherwise the jobs have their own copies
			it.contexts = append(root.Sets, root.contextSet)
		}
	case strings.Contains("/"+it.path, "/code/routines/") && !strings.Contains(it.path, "/system/"):
		it.routines = strings.ToValidUTF8(string(content), "\x00") // a text in another encoding is then refused
	case slices.Contains(strings.Split(it.path, "/"), "process"):
		it.err = errors.New("it is not the XML of a Talend job")
	}
	if it.err != nil {
		it.err = fmt.Errorf("%s cannot be read: %w", it.path, it.err)
	}
	it.readProperties(folder)
}

func readProcess(content []byte) (*process, error) {
	var root struct {
		process
		Inner *process `xml:"ProcessType"`
	}
	if err := decode(content, &root); err != nil {
		return nil, err
	}
	found := cmp.Or(root.Inner, &root.process)
	found.connect()
	found.repeatForRows()
	return found, nil
}

// readProperties adds what the file beside the item says, if there is one.
func (it *item) readProperties(folder fs.FS) {
	var properties struct {
		Property struct {
			Attributes []xml.Attr `xml:",any,attr"`
		}
		ItemState struct {
			Deleted bool `xml:"deleted,attr"`
		}
	}
	content, err := readFile(folder, strings.TrimSuffix(it.path, ".item")+".properties")
	if err != nil || decode(content, &properties) != nil {
		return
	}
	it.deleted = properties.ItemState.Deleted
	for _, attribute := range properties.Property.Attributes {
		switch attribute.Name {
		case xml.Name{Local: "id"}:
			it.id = attribute.Value
		case xml.Name{Local: "label"}:
			it.label = cmp.Or(attribute.Value, it.label)
		case xml.Name{Local: "purpose"}, xml.Name{Local: "description"}:
			it.descriptions = append(it.descriptions, attribute.Value)
		}
	}
}

// patterns keeps the regular expressions that have been used, so that none is compiled when another command starts.
var patterns sync.Map

func pattern(source string) *regexp.Regexp {
	if known, ok := patterns.Load(source); ok {
		return known.(*regexp.Regexp)
	}
	compiled := regexp.MustCompile(source)
	patterns.Store(source, compiled)
	return compiled
}

func (it *item) versionText() string { return fmt.Sprintf("%d.%d", it.version[0], it.version[1]) }
