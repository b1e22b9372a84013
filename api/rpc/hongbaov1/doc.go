// Package hongbaov1 is the Go code of hongbao.proto, for clients and the server alike. It imports
// nothing of the server. After a change to the .proto, run go generate here; it needs no protoc.
package hongbaov1

//go:generate go test -run TestGeneratedCodeIsFresh -update
