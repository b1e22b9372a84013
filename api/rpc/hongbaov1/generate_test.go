package hongbaov1

import (
	"bytes"
	"flag"
	"os"
	"os/exec"
	"testing"

	"github.com/bufbuild/protocompile"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/pluginpb"
)

var update = flag.Bool("update", false, "write the generated code")

func TestGeneratedCodeIsFresh(t *testing.T) {
	// The file is registered under its path in the module, so that it clashes with no other in a client.
	const root, source = "../../../", "api/rpc/hongbaov1/hongbao.proto"
	compiler := protocompile.Compiler{
		Resolver:       protocompile.WithStandardImports(&protocompile.SourceResolver{ImportPaths: []string{root}}),
		SourceInfoMode: protocompile.SourceInfoStandard,
	}
	files, err := compiler.Compile(t.Context(), source)
	require.NoError(t, err)
	request := &pluginpb.CodeGeneratorRequest{FileToGenerate: []string{source}, Parameter: new("paths=source_relative")}
	for i, imports := 0, files[0].Imports(); i < imports.Len(); i++ {
		request.ProtoFile = append(request.ProtoFile, protodesc.ToFileDescriptorProto(imports.Get(i)))
	}
	request.ProtoFile = append(request.ProtoFile, protodesc.ToFileDescriptorProto(files[0]))
	input, err := proto.Marshal(request)
	require.NoError(t, err)

	for _, plugin := range []string{"google.golang.org/protobuf/cmd/protoc-gen-go", "google.golang.org/grpc/cmd/protoc-gen-go-grpc"} {
		// Not "go tool", which would compile the standard library again with flags of its own.
		cmd := exec.CommandContext(t.Context(), "go", "run", plugin)
		cmd.Stdin, cmd.Stderr = bytes.NewReader(input), t.Output()
		output, err := cmd.Output()
		require.NoError(t, err)
		var response pluginpb.CodeGeneratorResponse
		require.NoError(t, proto.Unmarshal(output, &response))
		require.Len(t, response.File, 1, response.GetError())
		path, fresh := root+response.File[0].GetName(), response.File[0].GetContent()
		if *update {
			require.NoError(t, os.WriteFile(path, []byte(fresh), 0o644))
		}
		committed, err := os.ReadFile(path)
		require.NoError(t, err)
		require.Equal(t, fresh, string(committed), "stale: run go generate ./api/rpc/...")
	}
}
