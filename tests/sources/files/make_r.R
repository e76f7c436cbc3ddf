# Run in this folder. Needs haven, bit64 and tibble.
survey <- data.frame(
  y = c(1, 3, 2, NA), g = factor(c("lo", "hi", NA, "lo"), c("lo", "hi")), n = c(1L, NA, 3L, 4L),
  b = c(TRUE, NA, FALSE, TRUE), s = c("\u00e9", NA, "NA", "a"),
  day = as.Date("2024-01-31") + c(0, 1, NA, 3), t = as.POSIXct("2024-01-31 10:00", tz = "UTC"),
  wait = as.difftime(c(1, 2, 3, 30), units = "hours"),
  vote = haven::labelled(c(1, 5, 5, 1), c(no = 1, yes = 5)), id = bit64::as.integer64(c(1, NA, 3, 4)),
  row.names = letters[1:4]
)
survey$z <- scale(c(1, 1, 1, 5))
survey$pair <- matrix(1:8, 4)
survey$items <- list(1, 2, 3, 4:5)
saveRDS(survey, "survey.rds")
line <- tibble::tibble(x = 1:4, y = c(3, 5, 8, 9))
model <- lm(y ~ x, line)
save(survey, line, model, file = "workspace.rda", compress = "xz")
line <- as.data.frame(line)
double <- function(x) 2 * x
save(double, line, file = "session.rda")
