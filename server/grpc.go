package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"

	"google.golang.org/grpc"

	"github.com/hongbao-ledger/hongbao/api"
	"github.com/hongbao-ledger/hongbao/api/rpc"
)

// serveGRPC starts the gRPC server, if it is configured, with the certificate and timeouts of httpServer.
func (n *Node) serveGRPC(ctx context.Context, transport api.Config, httpServer *http.Server) error {
	if n.config.GRPCListen == "" || !n.config.hasRole(API) {
		return nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", n.config.GRPCListen)
	if err != nil {
		return fmt.Errorf("--grpc-listen: %w", err)
	}
	server := rpc.New(transport, httpServer)
	go func() {
		if err := server.Serve(listener); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
			n.reportFailure(fmt.Errorf("--grpc-listen: %w", err))
		}
	}()
	onClose(ctx, "--grpc-listen", func() {
		ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
		defer cancel()
		server.Shutdown(ctx)
	})
	n.GRPCAddress = listener.Addr().String()
	return nil
}
