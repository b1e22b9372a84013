package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	pb "github.com/hongbao-ledger/hongbao/api/rpc/hongbaov1"
	"github.com/hongbao-ledger/hongbao/devtools/loadgen"
	"github.com/hongbao-ledger/hongbao/domain"
)

// The workload is a few streams, each with at most maxInFlightClaims claims that await a response.
const (
	claimStreamCount  = 4
	maxInFlightClaims = 1000
)

func runStreamedClaims(ctx context.Context, b *bench) error {
	batchRate, err := b.runBatchesOnNewLedger(ctx, 0)
	if err != nil {
		return err
	}
	l, node, err := b.measureBaselineAndStartNode(ctx, luaBaseline, "--roles", "api", "--grpc-listen", "127.0.0.1:0")
	if err != nil {
		return err
	}
	conn, err := grpc.NewClient(node.grpcAddress, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	var acknowledgedCount int64
	cpu := readCPU()
	rate, err := b.measureMedianRate(func(plan loadgen.Plan) (loadgen.Result, error) {
		packets, err := node.SendPackets(currency, 1, domain.MaxCount)
		if err != nil {
			return loadgen.Result{}, err
		}
		var userCount atomic.Int64
		streams, ctx := errgroup.WithContext(metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+node.Key))
		start := time.Now()
		for range claimStreamCount {
			streams.Go(func() error {
				return streamClaims(ctx, pb.NewHongbaoClient(conn), func() *pb.ClaimRequest {
					if time.Since(start) > plan.Duration || userCount.Load() > domain.MaxCount-claimStreamCount {
						return nil
					}
					return &pb.ClaimRequest{PacketId: packets.IDs[0], UserId: string(packets.AppendUser(nil, userCount.Add(1)))}
				})
			})
		}
		err = streams.Wait()
		acknowledgedCount += userCount.Load()
		return loadgen.Result{Successes: userCount.Load(), Elapsed: time.Since(start)}, err
	})
	if err != nil {
		return err
	}
	b.printBaselineRatio("claims streamed over gRPC, --roles api", rate, luaBaseline, 2)
	b.printRatio("claims streamed over gRPC, against HTTP batches", rate, "batches", batchRate, 0.9)
	cpu.printPerSuccess(acknowledgedCount)
	return l.verifyLedger(ctx, acknowledgedCount)
}

// streamClaims sends the requests from nextRequest until it returns nil. It fails unless every response is a new
// claim.
func streamClaims(ctx context.Context, client pb.HongbaoClient, nextRequest func() *pb.ClaimRequest) error {
	stream, err := client.StreamClaims(ctx)
	if err != nil {
		return err
	}
	inFlight := make(chan struct{}, maxInFlightClaims)
	go func() {
		for request := nextRequest(); request != nil && stream.Send(request) == nil; request = nextRequest() {
			select {
			case inFlight <- struct{}{}:
			case <-ctx.Done():
			}
		}
		_ = stream.CloseSend() // never fails
	}()
	for response := new(pb.ClaimResponse); ; <-inFlight {
		switch err := stream.RecvMsg(response); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case response.Claim == nil || response.Replayed:
			return fmt.Errorf("expected a new claim, got %v", response)
		}
	}
}
