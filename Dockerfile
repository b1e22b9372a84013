FROM --platform=$BUILDPLATFORM golang:1.27 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH VERSION
RUN --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -tags nomsgpack \
    -ldflags "-s -w -X main.version=$VERSION" -o /hongbao ./cmd/hongbao

# Alpine brings the certificate authorities, and wget for the health check.
FROM alpine:3.22
COPY --from=build /hongbao /usr/local/bin/hongbao
USER 65532:65532
ENV HONGBAO_LISTEN=:8080
EXPOSE 8080
HEALTHCHECK --interval=5s --timeout=3s --start-period=30s CMD ["wget", "-qO", "/dev/null", "http://127.0.0.1:8080/readyz"]
ENTRYPOINT ["hongbao"]
CMD ["serve"]
