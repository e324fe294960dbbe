mod cloud;
mod draining;
mod growing;
mod histories;
mod shrinking;
