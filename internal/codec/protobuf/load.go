// Package protobuf reads and writes Protocol Buffers messages by their descriptors, without generated code.
//
// The wire is read into, and written from, the column types that match each
// field. An arrow.Converter takes those to and from the types that the job has.
package protobuf

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/jobrun/jobrun/schema"
)

// Load finds a message type in a .proto file or a descriptor set. The name may lack
// its package, and may be empty if there is only one message at the top level.
func Load(path, name string, importPaths []string) (protoreflect.MessageDescriptor, error) {
	resolver, files, err := sources(path, importPaths)
	if err != nil {
		return nil, err
	}
	compiler := protocompile.Compiler{Resolver: protocompile.WithStandardImports(resolver), MaxParallelism: 1}
	compiled, err := compiler.Compile(context.Background(), files...)
	if err != nil {
		return nil, err
	}
	var descriptors []protoreflect.FileDescriptor
	for _, file := range compiled {
		descriptors = append(descriptors, file)
	}
	return Choose(filepath.Base(path), name, descriptors...)
}

// Compile reads the text of a .proto file. Its imports are looked for by name, and then in some folders.
func Compile(text string, imports map[string]string, importPaths []string) (protoreflect.FileDescriptor, error) {
	const own = "the schema"
	imports[own] = text
	resolver := protocompile.CompositeResolver{&protocompile.SourceResolver{Accessor: protocompile.SourceAccessorFromMap(imports)}}
	for _, folder := range importPaths {
		resolver = append(resolver, &protocompile.SourceResolver{Accessor: func(name string) (io.ReadCloser, error) {
			return os.OpenInRoot(folder, name) // the name is another program's
		}})
	}
	compiler := protocompile.Compiler{Resolver: protocompile.WithStandardImports(resolver), MaxParallelism: 1}
	compiled, err := compiler.Compile(context.Background(), own)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w; name a folder with that import under import_paths", err)
	}
	if err != nil {
		return nil, err
	}
	return compiled[0], nil
}

// Indexes returns the place of a message type in its file, and then in each type that it lies within.
func Indexes(message protoreflect.MessageDescriptor) []int {
	if outer, ok := message.Parent().(protoreflect.MessageDescriptor); ok {
		return append(Indexes(outer), message.Index())
	}
	return []int{message.Index()}
}

// At undoes Indexes.
func At(file protoreflect.FileDescriptor, indexes []int) (message protoreflect.MessageDescriptor, _ error) {
	within := file.Messages()
	for _, index := range indexes {
		if index >= within.Len() {
			return nil, fmt.Errorf("it has no message type at %v", indexes)
		}
		message = within.Get(index)
		within = message.Messages()
	}
	return message, nil
}

// Choose is Load for compiled files. Messages call them source.
func Choose(source, name string, files ...protoreflect.FileDescriptor) (protoreflect.MessageDescriptor, error) {
	var top, all []protoreflect.MessageDescriptor
	for _, file := range files {
		if file.Package() != "google.protobuf" {
			top, all = append(top, list(file.Messages(), false)...), append(all, list(file.Messages(), true)...)
		}
	}
	matches := top
	if name != "" {
		matches = slices.DeleteFunc(slices.Clone(all), func(m protoreflect.MessageDescriptor) bool {
			return !strings.HasSuffix("."+string(m.FullName()), "."+name)
		})
	}
	switch exact := slices.Index(fullNames(all), name); {
	case exact >= 0:
		return all[exact], nil
	case len(matches) == 1:
		return matches[0], nil
	case len(matches) == 0:
		return nil, fmt.Errorf("%s: %w", source, schema.Unknown("message", name, fullNames(all)))
	}
	return nil, fmt.Errorf("%s has several messages; set message to one of %s", source, strings.Join(fullNames(matches), ", "))
}

func sources(path string, importPaths []string) (protocompile.Resolver, []string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, nil, err
	}
	if filepath.Ext(path) == ".proto" {
		return &protocompile.SourceResolver{ImportPaths: append([]string{filepath.Dir(path)}, importPaths...)}, []string{filepath.Base(path)}, nil
	}
	var set descriptorpb.FileDescriptorSet
	if err := proto.Unmarshal(data, &set); err != nil {
		return nil, nil, fmt.Errorf("%s is not a descriptor set, and its name does not end in .proto", path)
	}
	var names []string
	for _, file := range set.GetFile() {
		names = append(names, file.GetName())
	}
	return protocompile.ResolverFunc(func(name string) (protocompile.SearchResult, error) {
		if i := slices.Index(names, name); i >= 0 {
			return protocompile.SearchResult{Proto: set.GetFile()[i]}, nil
		}
		return protocompile.SearchResult{}, fmt.Errorf("%s lacks %s; make it with protoc --include_imports", path, name)
	}), names, nil
}

func list(messages protoreflect.MessageDescriptors, nested bool) (found []protoreflect.MessageDescriptor) {
	for i := range messages.Len() {
		if m := messages.Get(i); !m.IsMapEntry() {
			found = append(found, m)
			if nested {
				found = append(found, list(m.Messages(), true)...)
			}
		}
	}
	return found
}

func fullNames(messages []protoreflect.MessageDescriptor) (names []string) {
	for _, m := range messages {
		names = append(names, string(m.FullName()))
	}
	return names
}
