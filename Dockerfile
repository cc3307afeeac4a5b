FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=devel
RUN CGO_ENABLED=0 go build -trimpath -buildvcs=false -o /out/etcdmend \
      -ldflags "-s -w -X github.com/etcdmend/etcdmend/internal/cli.stampedVersion=${VERSION}" . \
    && mkdir -m 1777 /out/tmp

# Static, so it needs no base. /tmp is for unpacked archives and scratch copies.
FROM scratch
COPY --from=build /out/ /
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /usr/local/go/lib/time/zoneinfo.zip /usr/local/go/lib/time/
ENV ZONEINFO=/usr/local/go/lib/time/zoneinfo.zip GOROOT=/usr/local/go
ENTRYPOINT ["/etcdmend"]
