# Writes the example data sets from R's own copies (Debian: r-base-core, r-cran-aer, r-cran-mass).
# Run from the project's root: Rscript scripts/export_datasets.R
write <- function(table, name) {
  write.csv(table, file.path("src/betahat/data", paste0(name, ".csv")), row.names = FALSE, quote = FALSE)
}
write(cbind(model = rownames(mtcars), mtcars), "mtcars")
data("CPS1985", package = "AER")
write(CPS1985, "wages")
births <- MASS::birthwt
births$race <- c("white", "black", "other")[births$race]
write(births, "birthwt")
months <- seq(as.Date("1969-01-01"), by = "month", length.out = nrow(Seatbelts))
write(cbind(date = months, month = as.integer(format(months, "%m")), as.data.frame(Seatbelts)), "seatbelts")
write(anscombe, "anscombe")
