package rpc

import (
	"context"
	"errors"
	"io"
	"net/http"

	pb "github.com/hongbao-ledger/hongbao/api/rpc/hongbaov1"
	"github.com/hongbao-ledger/hongbao/app"
	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/queries"
)

// Together these limits bound the memory of a stream's queue, and of its batch, to about 1 MiB.
const (
	maxStreamBatchSize = 500
	maxItemBytes       = 2000 // the longest valid claim has about 1,100
)

var errItemTooLarge = domain.ErrInvalid.WithDetailf("the claim is longer than %d bytes", maxItemBytes)

func countItemBytes(item *app.BatchItem) int {
	return len(item.Packet) + len(item.User) + len(item.Passphrase) + len(item.Group)
}

func decodeBatchItem(r *pb.ClaimRequest) app.BatchItem {
	item := app.BatchItem{Packet: domain.PacketID(r.PacketId), ClaimRequest: decodeClaimRequest(r), DecodeErr: checkKnownFields(r)}
	if countItemBytes(&item) > maxItemBytes {
		return app.BatchItem{DecodeErr: errItemTooLarge}
	}
	return item
}

// receiveItems queues the stream's claims until the stream ends, and returns the cause.
func receiveItems(stream pb.Hongbao_StreamClaimsServer, queue chan<- app.BatchItem) error {
	ctx, request := stream.Context(), new(pb.ClaimRequest)
	for {
		if err := stream.RecvMsg(request); err != nil {
			return err
		}
		select {
		case queue <- decodeBatchItem(request):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// StreamClaims never waits for a batch to fill: a batch is what arrived during the previous one.
// One batch at a time keeps the claims in order, and a full queue applies backpressure to the client.
func (s *service) StreamClaims(stream pb.Hongbao_StreamClaimsServer) error {
	queue := make(chan app.BatchItem, maxStreamBatchSize)
	var receiveErr error // valid once queue is closed
	go func() {
		defer close(queue)
		receiveErr = receiveItems(stream, queue)
	}()
	var items []app.BatchItem
	for s.stopping.Err() == nil {
		select {
		case <-s.stopping.Done():
			return errStopping
		case item, isOpen := <-queue:
			if !isOpen && errors.Is(receiveErr, io.EOF) {
				return nil
			} else if !isOpen {
				return receiveErr
			}
			items = append(items[:0], item)
		}
		for range min(len(queue), maxStreamBatchSize-1) {
			items = append(items, <-queue)
		}
		responses, err := s.claimBatch(stream.Context(), items)
		if err != nil {
			return err
		}
		for i := range responses {
			if err := stream.Send(&responses[i]); err != nil {
				return err
			}
		}
	}
	return errStopping
}

// claimBatch returns one response for each item. It returns an error only if the stream must end.
func (s *service) claimBatch(ctx context.Context, items []app.BatchItem) ([]pb.ClaimResponse, error) {
	byteCount := 0
	for i := range items {
		byteCount += countItemBytes(&items[i])
	}
	responses, err := runCall(ctx, s, app.OpClaimBatch, byteCount, func(call *app.Call) ([]pb.ClaimResponse, int, error) {
		results, token, err := s.app.ClaimBatch(ctx, call, items)
		return s.encodeBatchResults(ctx, call, results, token), http.StatusOK, err
	})
	// A rate limit or an overload is transient and fails only this batch. Any other error, such as a
	// revoked key, ends the stream.
	rejection, _ := errors.AsType[statusError](err)
	if rejection.RetryAfterSeconds == 0 {
		return responses, err
	}
	responses = make([]pb.ClaimResponse, len(items))
	for i, item := range items {
		if item.DecodeErr != nil {
			responses[i].Error = newStatusError(item.DecodeErr).toMessage()
		} else {
			responses[i].Error = rejection.toMessage()
		}
	}
	return responses, nil
}

func (s *service) encodeBatchResults(ctx context.Context, call *app.Call, results []commands.ClaimResult, token queries.ConsistencyToken) []pb.ClaimResponse {
	var tokensByShard [domain.Shards]string
	for shard, position := range token {
		tokensByShard[shard] = queries.FormatPair(int64(shard), position)
	}
	responses := make([]pb.ClaimResponse, len(results))
	for i, result := range results {
		response := &responses[i]
		if result.Err != nil {
			response.Error = s.reportError(ctx, call, app.OpClaimBatch, result.Err).toMessage()
			continue
		}
		response.Claim, response.Replayed, response.ConsistencyToken = encodeClaim(&results[i].Value), result.Replayed, tokensByShard[result.Shard]
	}
	return responses
}
